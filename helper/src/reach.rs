//! Finds out which addresses take a connection from this pod.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// A dropped packet gets no answer. This allows for one that was merely lost, and is sent again
/// after a second.
const PATIENCE: Duration = Duration::from_millis(1200);

/// Prints each address that does, on a line of its own.
pub fn run(addresses: &[&str]) -> Result<(), String> {
    for text in addresses {
        let address: SocketAddr = text
            .parse()
            .map_err(|_| format!("{text:?} is not an address with a port"))?;
        if TcpStream::connect_timeout(&address, PATIENCE).is_ok() {
            println!("{text}");
        }
    }
    Ok(())
}
