//! The two programs behind a tenant's context. kubectl runs the credential plugin before its first
//! call, and that starts the tunnel unless it is running. The tunnel ends by itself when nobody has
//! used it for a while.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::error::{During, Error, Result, require, unmet};
use crate::host::{Host, Place};
use crate::route::{PLUGIN_API, Route, VARIABLE};
use crate::tenant::Tenant;
use crate::tunnel::API;

const IDLE_LIMIT: Duration = Duration::from_secs(600);
/// A client that runs for long asks again after this, and so before a tunnel that it left idle has
/// ended.
const CREDENTIAL_LIFE: Duration = Duration::from_secs(120);
/// How many seconds a restarting control plane is waited for.
const RESTART_SECONDS: usize = 60;
/// A connection to the host that was idle through a laptop's sleep may never answer.
const DIAL_LIMIT: Duration = Duration::from_secs(5);

/// Returns the `ExecCredential` for kubectl.
pub async fn credential(progress: fn(&str)) -> Result<Value> {
    let route = route()?;
    let place = place(&route, progress).await?;
    let tenant = Tenant::get(&place).await?;
    await_api_server(&place).await?;
    let (certificate, key) = match route.user {
        Some(pair) => pair,
        None => super::administrator(&tenant.keys())
            .await?
            .pair()
            .map(|it| (it.certificate, it.key))
            .unwrap_or_default(),
    };
    let expires = keys::expiry(&certificate)?;
    let now = Timestamp::now();
    require!(
        expires > now,
        "these credentials expired at {expires}; `podsyncer connect {place}` makes new ones"
    );
    start_tunnel(&place, route.port)?;
    let until = format!("{:.0}", expires.min(now + CREDENTIAL_LIFE));
    let status = json!({"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": until});
    Ok(json!({"apiVersion": PLUGIN_API, "kind": "ExecCredential", "status": status}))
}

pub(super) async fn await_api_server(place: &Place) -> Result<()> {
    for second in 0..RESTART_SECONDS {
        match API.pod(place).await {
            Err(Error::Unmet(_)) if second == 0 => {
                place.say(format!("Waiting for {}'s API server", place.name));
            }
            Err(Error::Unmet(_)) => {}
            other => return other.map(drop),
        }
        sleep(Duration::from_secs(1)).await;
    }
    API.pod(place).await.map(drop)
}

/// The tunnel gets its socket already listening, so kubectl need not wait for it, and two plugins
/// can't start two.
fn start_tunnel(place: &Place, port: u16) -> Result<()> {
    let address = (Ipv4Addr::LOCALHOST, port);
    let step = format!("start a tunnel on port {port}");
    // To a running tunnel, this counts as use.
    if TcpStream::connect(address).is_ok() {
        return Ok(());
    }
    let listener = match TcpListener::bind(address) {
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => return Ok(()),
        bound => bound.during(&step)?,
    };
    let mut command = Command::new(super::program()?);
    command
        .arg("tunnel")
        // As it was found: a relative $KUBECONFIG means nothing in the tunnel's directory.
        .env(VARIABLE, json!(place.route()).to_string())
        .current_dir("/")
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.spawn().during(&step).map(drop)
}

/// Serves the listening socket that is standard input.
pub async fn tunnel() -> Result<()> {
    let route = Arc::new(route()?);
    let step = "take over the tunnel's socket";
    // Out of reach of the terminal in which it was started.
    rustix::process::setsid().during("leave the terminal")?;
    let listener = TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned().during(step)?);
    let listener = listener
        .set_nonblocking(true)
        .and_then(|()| tokio::net::TcpListener::from_std(listener))
        .during(step)?;
    let place = Arc::new(Mutex::new(place(&route, |_| ()).await?));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(connections.spawn(serve(accepted.during(step)?.0, route.clone(), place.clone()))),
            Some(_) = connections.join_next() => {}
            () = sleep(IDLE_LIMIT), if connections.is_empty() => return Ok(()),
        }
    }
}

async fn serve(
    local: tokio::net::TcpStream,
    route: Arc<Route>,
    shared: Arc<Mutex<Place>>,
) -> Result<()> {
    if local.peek(&mut [0]).await.during("read from kubectl")? == 0 {
        return Ok(());
    }
    let known = shared.lock().await.clone();
    let stream = if let Ok(Ok(stream)) = timeout(DIAL_LIMIT, API.dial(&known)).await {
        stream
    } else {
        // The operator may have signed in to the host again since.
        let fresh = place(&route, |_| ()).await?;
        shared.lock().await.clone_from(&fresh);
        timeout(DIAL_LIMIT * 4, API.dial(&fresh))
            .await
            .during("reach the host")??
    };
    stream.relay(local).await;
    Ok(())
}

fn route() -> Result<Route> {
    let text = std::env::var(VARIABLE)
        .map_err(|_| unmet!("only a context from `podsyncer connect` runs this command"))?;
    serde_json::from_str(&text).during(format!("read {VARIABLE}"))
}

async fn place(route: &Route, progress: fn(&str)) -> Result<Place> {
    let host = Host::behind(route).await?;
    Ok(Place {
        host,
        namespace: route.namespace.clone(),
        name: route.name.clone(),
        progress,
    })
}
