//! Both ends of a connection, in memory. `test/tests/e2e` has them against real clients and runtimes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::link::Link;
use super::message::{Channel, Channels, Message};
use super::spdy::Spdy;
use super::spdy::frames::{Encoder, Frame};

const CHANNELS: Channels = Channels {
    stdin: true,
    stdout: true,
    stderr: false,
    tty: false,
};

/// A connection whose peer has stopped reading, and reset it.
struct Broken;

impl AsyncWrite for Broken {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, _: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[tokio::test(start_paused = true)]
async fn last_frames_arrive_after_the_other_direction_has_failed() {
    let (reader, mut peer) = tokio::io::duplex(1024);
    let [mut ours, theirs] = Link::pair();
    tokio::spawn(theirs.drive(
        tokio::io::join(reader, Broken),
        Box::new(Spdy::client(CHANNELS)),
    ));
    let mut send = async |frames: &[Frame]| {
        let mut bytes = BytesMut::new();
        for frame in frames {
            Encoder::default().encode(frame, &mut bytes);
        }
        peer.write_all(&bytes).await.unwrap();
    };

    send(&[1, 3, 5].map(Frame::Accept)).await;
    for _ in 0..100 {
        let input = Message::Data(Channel::Stdin, vec![0; 1 << 16].into());
        ours.outgoing.send(input).await.unwrap();
    }
    send(&[Frame::Data(5, "failed".into())]).await;
    let last = Message::Data(Channel::Status, "failed".into());
    assert_eq!(ours.incoming.recv().await, Some(last));
}

#[tokio::test(start_paused = true)]
async fn server_that_has_ended_takes_input_until_its_client_has_read_all_and_closed() {
    let (near, far) = tokio::io::duplex(64);
    let [mut client, theirs] = Link::pair();
    tokio::spawn(theirs.drive(far, Box::new(Spdy::client(CHANNELS))));
    let [server, theirs] = Link::pair();
    let serving =
        tokio::spawn(theirs.drive(near, Box::new(Spdy::server(CHANNELS, "v4.channel.k8s.io"))));

    client.outgoing.send(Message::Barrier).await.unwrap();
    assert_eq!(client.incoming.recv().await, Some(Message::Barrier));
    let status = Message::Data(Channel::Status, "{}".into());
    server.outgoing.send(status.clone()).await.unwrap();
    drop(server);
    for _ in 0..100 {
        let input = Message::Data(Channel::Stdin, vec![0; 4096].into());
        client.outgoing.send(input).await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert!(!serving.is_finished());
    assert_eq!(client.incoming.recv().await, Some(status));
    assert_eq!(
        client.incoming.recv().await,
        Some(Message::Close(Channel::Stdout))
    );

    drop(client);
    tokio::time::timeout(Duration::from_secs(1), serving)
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn session_learns_that_its_user_has_gone_though_input_is_unread() {
    let (near, far) = tokio::io::duplex(1 << 16);
    let [client, theirs] = Link::pair();
    let calling = tokio::spawn(theirs.drive(far, Box::new(Spdy::client(CHANNELS))));
    let [server, theirs] = Link::pair();
    tokio::spawn(theirs.drive(near, Box::new(Spdy::server(CHANNELS, "v4.channel.k8s.io"))));
    for _ in 0..8 {
        let input = Message::Data(Channel::Stdin, "y".into());
        client.outgoing.send(input).await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    calling.abort();
    let mut taken = 0;
    while server
        .outgoing
        .send(Message::Data(Channel::Stdout, "y".into()))
        .await
        .is_ok()
    {
        taken += 1;
        assert!(taken < 10);
    }
}
