//! Installing tools from release downloads. A server on loopback stands in for the makers' sites.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;
use podsyncer_lab::command::{Run, sha256};
use podsyncer_lab::tools::{Download, Installer, Source, Tool, Version, catalog};
use tempfile::TempDir;

/// A release of the program `widget` 1.2.3, and a machine that has only curl.
struct World {
    directory: TempDir,
    url: String,
    requests: Arc<AtomicUsize>,
    installer: Installer,
}

impl World {
    fn new() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let site = directory.path().join("site");
        let bin = directory.path().join("bin");
        write_widget(&site, "1.2.3")?;
        fs::write(site.join("widget.sha256"), sha256(&site.join("widget"))?)?;
        fs::create_dir(&bin)?;
        let curl = Installer::from_env()?
            .provide(&catalog::curl())?
            .join("curl");
        symlink(curl, bin.join("curl"))?;

        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?);
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&requests);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                counter.fetch_add(1, Ordering::Relaxed);
                let _ = serve(&site, &stream);
            }
        });
        let installer = Installer {
            search_path: vec![bin],
            cache: directory.path().join("cache"),
        };
        Ok(Self {
            directory,
            url,
            requests,
            installer,
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn program(&self) -> Tool {
        let url = format!("{}/widget", self.url);
        widget(Download::Program {
            checksums: format!("{url}.sha256"),
            url,
            name: "widget",
        })
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    fn installs(&self, tool: &Tool) -> Result<()> {
        let directory = self.installer.provide(tool)?;
        assert_eq!(directory, self.path("cache/widget/bin"));
        assert_eq!(
            Command::new(directory.join("widget")).read()?,
            "widget v1.2.3\n"
        );
        Ok(())
    }

    fn refuses(&self, tool: &Tool, cause: &str) {
        let outcome = self
            .installer
            .provide(tool)
            .map_err(|error| error.to_string());
        assert!(
            outcome.as_ref().is_err_and(|error| error.contains(cause)),
            "{outcome:?}"
        );
        assert!(!self.path("cache/widget").exists() && !self.path("cache/widget.partial").exists());
    }
}

fn widget(download: Download) -> Tool {
    let sources = vec![
        Source::Conda("widget".into()),
        Source::Apt("widget"),
        Source::Release(vec![download]),
    ];
    Tool {
        id: "widget".into(),
        programs: vec!["widget"],
        version: Version::Exactly("1.2.3".into()),
        sources,
    }
}

fn write_widget(directory: &Path, version: &str) -> Result<()> {
    fs::create_dir_all(directory)?;
    // Written by another process: a file that this one had open while a test forked could not be
    // run.
    let script = format!("printf '#!/bin/sh\\necho widget v{version}\\n' > widget");
    Command::new("sh")
        .args(["-c", &script])
        .current_dir(directory)
        .complete()?;
    Ok(fs::set_permissions(
        directory.join("widget"),
        Permissions::from_mode(0o755),
    )?)
}

fn serve(site: &Path, mut stream: &TcpStream) -> Result<()> {
    let head: Vec<_> = BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let name = head
        .first()
        .and_then(|line| line.split(' ').nth(1))
        .unwrap_or_default()
        .trim_start_matches('/');
    let (status, body) =
        fs::read(site.join(name)).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    write!(
        stream,
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    Ok(stream.write_all(&body)?)
}

#[test]
fn program_on_the_path_is_used_only_if_its_version_fits() -> Result<()> {
    let world = World::new()?;
    write_widget(&world.path("bin"), "1.2.3")?;
    assert_eq!(
        world.installer.provide(&world.program())?,
        world.path("bin")
    );
    assert_eq!(world.requests(), 0);

    write_widget(&world.path("bin"), "1.2.2")?;
    world.installs(&world.program())
}

#[test]
fn archive_is_checked_against_its_own_line_of_a_checksum_list() -> Result<()> {
    let world = World::new()?;
    write_widget(&world.path("widget-1.2.3"), "1.2.3")?;
    Command::new("tar")
        .args(["-czf", "site/widget.tgz", "widget-1.2.3"])
        .current_dir(world.path(""))
        .complete()?;
    let wrong = "0".repeat(64);
    let right = sha256(&world.path("site/widget.tgz"))?;
    fs::write(
        world.path("site/SUMS"),
        format!("Hash: SHA256\n\n{wrong}  other-widget.tgz\n{right} *widget.tgz\n"),
    )?;
    let url = format!("{}/widget.tgz", world.url);
    let checksums = format!("{}/SUMS", world.url);
    world.installs(&widget(Download::Archive {
        url,
        checksums,
        depth: 1,
    }))
}

#[test]
fn compressed_program_is_unpacked() -> Result<()> {
    let world = World::new()?;
    let bzip2 = Installer::from_env()?
        .provide(&catalog::system("bzip2", "bzip2"))?
        .join("bzip2");
    Command::new(bzip2)
        .arg(world.path("site/widget"))
        .complete()?;
    fs::write(
        world.path("site/widget.sha256"),
        sha256(&world.path("site/widget.bz2"))?,
    )?;
    let url = format!("{}/widget.bz2", world.url);
    let checksums = format!("{}/widget.sha256", world.url);
    world.installs(&widget(Download::Program {
        url,
        checksums,
        name: "widget",
    }))
}

#[test]
fn download_that_differs_from_its_checksum_is_refused() -> Result<()> {
    let world = World::new()?;
    write_widget(&world.path("site"), "6.6.6")?;
    world.refuses(&world.program(), "not the published");
    Ok(())
}

#[test]
fn download_without_a_checksum_is_refused() -> Result<()> {
    let world = World::new()?;
    fs::write(world.path("site/widget.sha256"), "<html>moved</html>")?;
    world.refuses(&world.program(), "has no checksum");
    fs::remove_file(world.path("site/widget.sha256"))?;
    world.refuses(&world.program(), "404");
    Ok(())
}

#[test]
fn interrupted_install_is_done_again() -> Result<()> {
    let world = World::new()?;
    fs::create_dir_all(world.path("cache/widget.partial/bin"))?;
    fs::write(world.path("cache/widget.partial/bin/half-written"), "")?;
    world.installs(&world.program())?;
    assert!(!world.path("cache/widget/bin/half-written").exists());
    Ok(())
}

#[test]
fn concurrent_and_later_installs_download_once() -> Result<()> {
    let world = World::new()?;
    thread::scope(|scope| {
        let installs: Vec<_> = (0..4)
            .map(|_| scope.spawn(|| world.installs(&world.program())))
            .collect();
        installs
            .into_iter()
            .try_for_each(|install| install.join().unwrap())
    })?;
    world.installs(&world.program())?;
    assert_eq!(
        world.requests(),
        2,
        "one for the checksum and one for the program"
    );
    Ok(())
}
