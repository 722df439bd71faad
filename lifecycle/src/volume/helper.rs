//! Runs the helper's commands where a volume is mounted.
//!
//! The helper's stream is frames, each after its length in four bytes, and ends with an empty one.
//! Only that end shows that it is whole. kube leaves a process's streams open when its connection
//! breaks, so each command awaits the exit status alongside them.
//! <https://github.com/kube-rs/kube/blob/5.0.0/kube-client/src/api/remote_command.rs>

use std::io;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::mount::Mount;
use super::pod::{HELPER, PATH};
use super::{Survey, progress_bar};
use crate::archive::frames;
use crate::error::{During, Result, require};
use crate::exec::{no_stream, patiently, succeeds, text};
use crate::objects::Metadata;

const BUFFER: usize = 1 << 20;

impl Mount<'_> {
    pub async fn survey(&self) -> Result<Survey> {
        let mut process = self.exec("survey").await?;
        let answer = text(process.stdout());
        let answer = tokio::try_join!(succeeds(&mut process), answer)?.1;
        serde_json::from_str(&answer).during("read the helper's survey")
    }

    /// Passes on each frame of the volume. It succeeds only if those are all.
    pub async fn pack(&self, survey: &Survey, each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut process = self.exec("pack").await?;
        let output = BufReader::new(process.stdout().ok_or_else(no_stream)?);
        let is_whole =
            tokio::try_join!(succeeds(&mut process), receive(output, survey.bytes, each))?.1;
        require!(is_whole, "the helper's stream ended early");
        Ok(())
    }

    /// Replaces the volume's content with these frames. Returns how many files lack some of their
    /// metadata.
    pub async fn unpack(
        &self,
        survey: &Survey,
        mut next: impl FnMut() -> Result<Option<Vec<u8>>>,
    ) -> Result<u64> {
        let mut process = self.exec("unpack").await?;
        let mut input = process.stdin().ok_or_else(no_stream)?;
        let output = process.stdout();
        let bar = progress_bar(survey.bytes);
        let send = async {
            loop {
                let frame = next()?.unwrap_or_default();
                patiently(write_frame(&mut input, &frame))
                    .await?
                    .during("write the helper's stream")?;
                if frame.is_empty() {
                    return text(output).await;
                }
                bar.inc(frame.len() as u64);
            }
        };
        let answer = tokio::try_join!(succeeds(&mut process), send)?.1;
        answer.trim().parse().during("read the helper's answer")
    }

    async fn exec(&self, command: &str) -> Result<AttachedProcess> {
        let pods = Api::<Pod>::namespaced(self.place.host.client.clone(), &self.place.namespace);
        let parameters = AttachParams::default()
            .container(&self.container)
            .stdin(command == "unpack")
            .max_stdin_buf_size(BUFFER)
            .max_stdout_buf_size(BUFFER)
            .max_stderr_buf_size(BUFFER);
        let pod = self.pod.object_name();
        let started = patiently(pods.exec(pod, [HELPER, command, PATH], &parameters)).await?;
        started.during(format!("run a command in the pod {pod}"))
    }
}

/// Returns whether the stream was whole. If not, the helper may yet say why.
async fn receive(
    mut stream: impl AsyncRead + Unpin,
    bytes: u64,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<bool> {
    let bar = progress_bar(bytes);
    let mut frame = Vec::new();
    loop {
        match patiently(read_frame(&mut stream, &mut frame)).await? {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
            read => read.during("read the helper's stream")?,
        }
        if frame.is_empty() {
            return Ok(true);
        }
        each(&frame)?;
        bar.inc(frame.len() as u64);
    }
}

async fn read_frame(stream: &mut (impl AsyncRead + Unpin), frame: &mut Vec<u8>) -> io::Result<()> {
    let length = stream.read_u32().await? as usize;
    if length > frames::LONGEST {
        return Err(io::ErrorKind::InvalidData.into());
    }
    frame.resize(length, 0);
    stream.read_exact(frame).await.map(drop)
}

async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    stream.write_u32(frames::length(frame)?).await?;
    stream.write_all(frame).await
}

#[tokio::test]
async fn stream_is_whole_only_with_its_empty_frame() {
    let stream = b"\0\0\0\x02ab\0\0\0\x01c\0\0\0\0";
    for length in 0..=stream.len() {
        assert_eq!(
            receive(&stream[..length], 3, |_| Ok(())).await.unwrap(),
            length == stream.len()
        );
    }
}
