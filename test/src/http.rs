//! A small blocking HTTP client, and a smaller server.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};
use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::pki::{Authority, Identity};
use crate::wait::PATIENCE;

/// An answer with any status.
#[derive(Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The body.
    pub body: String,
}

/// A client of one server.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    base: String,
}

impl Client {
    /// A client of the server at `base`, which is verified if its `authority` is given as PEM.
    pub fn new(base: String, authority: Option<&str>, identity: Option<&Identity>) -> Result<Self> {
        let roots = authority
            .map(|pem| Certificate::from_pem(pem.as_bytes()))
            .transpose()?;
        let certificate = identity.map(|identity| {
            let chain = [Certificate::from_pem(identity.certificate.as_bytes())?];
            anyhow::Ok(ClientCert::new_with_certs(
                &chain,
                PrivateKey::from_pem(identity.key.as_bytes())?,
            ))
        });
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider())
            .disable_verification(roots.is_none())
            .root_certs(RootCerts::new_with_certs(roots.as_slice()))
            .client_cert(certificate.transpose()?)
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections_per_host(8)
            .timeout_global(Some(PATIENCE));
        Ok(Self {
            agent: config.build().new_agent(),
            base,
        })
    }

    /// A client of a plain HTTP server on a loopback port.
    pub fn local(port: u16) -> Result<Self> {
        Self::new(format!("http://127.0.0.1:{port}"), None, None)
    }

    /// Sends a GET request.
    pub fn get(&self, path: &str) -> Result<Reply> {
        self.send("GET", path, &[], None)
    }

    /// Sends any request and reads the whole answer.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<String>,
    ) -> Result<Reply> {
        let response = self.open(method, path, headers, body)?;
        let mut reply = Reply {
            status: response.status().as_u16(),
            body: String::new(),
        };
        response
            .into_body()
            .into_reader()
            .read_to_string(&mut reply.body)?;
        Ok(reply)
    }

    /// Sends a request and leaves its answer to be read.
    pub(crate) fn open(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<String>,
    ) -> Result<Response<Body>> {
        let url = format!("{}{path}", self.base);
        let request = Request::builder().method(method).uri(&url);
        let request = headers.iter().fold(request, |request, &(name, value)| {
            request.header(name, value)
        });
        match body {
            Some(body) => self.agent.run(request.body(body)?),
            None => self.agent.run(request.body(())?),
        }
        .with_context(|| format!("{method} {url}"))
    }
}

/// Sends `request` as it is over TLS, however unfinished, and returns all that comes back until the
/// server hangs up.
pub fn exchange(server: SocketAddr, authority: &[u8], request: &str) -> Result<String> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority)?)?;
    let config =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let socket = TcpStream::connect(server)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut stream = StreamOwned::new(ClientConnection::new(config, server.ip().into())?, socket);
    stream.write_all(request.as_bytes())?;
    let mut answer = Vec::new();
    match stream.read_to_end(&mut answer) {
        Err(error)
            if !matches!(
                error.kind(),
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset
            ) =>
        {
            Err(error.into())
        }
        _ => Ok(String::from_utf8(answer)?),
    }
}

/// Answers each request over TLS with what `answer` has for its path, until the program ends.
pub fn serve_json(
    socket: SocketAddr,
    authority: &Authority,
    answer: impl Fn(&str) -> Result<Option<Value>> + Clone + Send + 'static,
) -> Result<()> {
    let identity = authority.server(&[&socket.ip().to_string()])?;
    let config =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = Arc::new(config.with_no_client_auth().with_single_cert(
        vec![CertificateDer::from_pem_slice(
            identity.certificate.as_bytes(),
        )?],
        PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?,
    )?);
    let listener = TcpListener::bind(socket)?;
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let config = Arc::clone(&config);
            let answer = answer.clone();
            thread::spawn(move || serve(socket, config, answer));
        }
    });
    Ok(())
}

fn serve(
    socket: TcpStream,
    config: Arc<ServerConfig>,
    answer: impl Fn(&str) -> Result<Option<Value>>,
) -> Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, socket));
    let head: Vec<String> = (&mut stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let path = head
        .first()
        .and_then(|line| line.split(' ').nth(1))
        .context("no request")?;
    let (status, body) = match answer(path) {
        Ok(Some(body)) => (200, body.to_string()),
        Ok(None) => (404, String::new()),
        Err(error) => (500, error.to_string()),
    };
    let headers = format!(
        "Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    write!(
        stream.get_mut(),
        "HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}"
    )?;
    Ok(stream.get_mut().flush()?)
}

#[allow(
    deprecated,
    reason = "the lab's traffic never leaves the machine and needs no post-quantum keys"
)]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
