//! A faulty network between a syncer and a real API server: plain HTTP on loopback in, the syncer's
//! identity out.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::http::Client;
use crate::plane::{AUDITED_GROUP, AUDITED_USER, MASTERS};
use crate::{Api, Case, Sandbox, lock};

/// Something that goes wrong with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is answered with 429.
    Throttle,
    /// It is answered with 500, 503 or 504.
    Fail,
    /// Its connection is closed before it is sent on or, for a watch, also in the middle of an
    /// event.
    Cut,
    /// A write succeeds, and then its connection is closed or it is answered with 504.
    LoseReply,
    /// A watch ends with 410.
    Expire,
    /// A watch stays open and never says another word, even after [`Proxy::heal`].
    Silence,
}

impl Fault {
    /// Every kind.
    pub const ALL: [Self; 6] = [
        Self::Throttle,
        Self::Fail,
        Self::Cut,
        Self::LoseReply,
        Self::Expire,
        Self::Silence,
    ];
}

struct Rule {
    fault: Fault,
    chance: f64,
    target: String,
}

struct Dice {
    rng: fastrand::Rng,
    rules: Vec<Rule>,
    injected: [usize; Fault::ALL.len()],
}

struct Shared {
    upstream: Client,
    dice: Mutex<Dice>,
    closed: AtomicBool,
}

/// A proxy of one API server, which is faultless until told otherwise. Dropping it closes its port.
pub struct Proxy {
    shared: Arc<Shared>,
    address: SocketAddr,
    kubeconfig: PathBuf,
}

/// A proxy on each side of a syncer.
pub struct Proxies {
    /// The one in front of the virtual cluster.
    pub tenant: Proxy,
    /// The one in front of the host.
    pub host: Proxy,
    flags: [String; 2],
}

impl Proxies {
    /// Starts the syncer of a test's own tenant again, behind proxies. The seed fixes their dice,
    /// but not the order in which requests arrive.
    pub fn insert(case: &Case, seed: u64) -> Result<Self> {
        let own = case.tenant()?;
        own.syncer.kill();
        let start = |side: &str, api: Api, seed| {
            Proxy::start(case.sandbox, &format!("{}-{side}", own.name), api, seed)
        };
        let tenant = start(
            "virtual-proxy",
            own.plane.user(AUDITED_USER, Some(MASTERS))?,
            seed,
        )?;
        let host = start(
            "host-proxy",
            own.host
                .user(&format!("podsyncer-{}", own.name), Some(AUDITED_GROUP))?,
            !seed,
        )?;
        let flags = [
            format!("--virtual-kubeconfig={}", tenant.kubeconfig.display()),
            format!("--host-kubeconfig={}", host.kubeconfig.display()),
        ];
        let proxies = Self {
            tenant,
            host,
            flags,
        };
        own.syncer.start(&proxies.flags())?;
        Ok(proxies)
    }

    /// The arguments that put a syncer behind these proxies.
    pub fn flags(&self) -> [&str; 2] {
        self.flags.each_ref().map(String::as_str)
    }

    /// Both proxies.
    pub fn both(&self) -> [&Proxy; 2] {
        [&self.tenant, &self.host]
    }
}

/// A kubeconfig for a server that speaks plain HTTP and asks for no credentials.
pub fn kubeconfig(address: SocketAddr) -> String {
    let config = json!({
        "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}")}}],
        "users": [{"name": "proxy", "user": {}}],
        "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
        "current-context": "proxy",
    });
    config.to_string()
}

impl Proxy {
    fn start(sandbox: &Sandbox, name: &str, upstream: Api, seed: u64) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, sandbox.port()?))?;
        let address = listener.local_addr()?;
        let kubeconfig = sandbox.state(name)?.join("kubeconfig");
        fs::write(&kubeconfig, self::kubeconfig(address))?;

        let dice = Mutex::new(Dice {
            rng: fastrand::Rng::with_seed(seed),
            rules: Vec::new(),
            injected: [0; _],
        });
        let shared = Arc::new(Shared {
            upstream: upstream.client,
            dice,
            closed: AtomicBool::new(false),
        });
        let serving = Arc::clone(&shared);
        thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !serving.closed.load(Ordering::SeqCst))
            {
                let serving = Arc::clone(&serving);
                // Whatever the error, the syncer sees a closed connection.
                thread::spawn(move || serving.serve(&stream));
            }
        });
        Ok(Self {
            shared,
            address,
            kubeconfig,
        })
    }

    /// From now on, `fault` strikes with this `chance` wherever `METHOD /path?query` contains
    /// `target`. A watch takes the chance when it opens and again at each event.
    pub fn inject(&self, fault: Fault, chance: f64, target: &str) {
        lock(&self.shared.dice).rules.push(Rule {
            fault,
            chance,
            target: target.into(),
        });
    }

    /// Injects nothing more.
    pub fn heal(&self) {
        lock(&self.shared.dice).rules.clear();
    }

    /// How often `fault` has struck.
    pub fn injected(&self, fault: Fault) -> usize {
        lock(&self.shared.dice).injected[fault as usize]
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        // Wakes the thread that accepts connections.
        let _ = TcpStream::connect(self.address);
    }
}

struct Request {
    method: String,
    path: String,
    headers: Vec<(String, String)>,
    body: Option<String>,
}

impl Request {
    fn read(reader: &mut impl BufRead) -> Result<Self> {
        let mut lines = reader.by_ref().lines();
        let first = lines.next().context("the client has gone")??;
        let (method, rest) = first.split_once(' ').context("no method")?;
        let (path, _) = rest.split_once(' ').context("no path")?;
        let mut headers = Vec::new();
        let mut length = 0;
        while let Some((name, value)) = lines
            .next()
            .context("the head is cut short")??
            .split_once(':')
        {
            match name.to_lowercase().as_str() {
                "content-length" => length = value.trim().parse()?,
                "accept" | "content-type" | "user-agent" => {
                    headers.push((name.into(), value.trim().into()));
                }
                _ => {}
            }
        }
        let mut body = vec![0; length];
        reader.read_exact(&mut body)?;
        let body = (length > 0).then(|| String::from_utf8(body)).transpose()?;
        Ok(Self {
            method: method.into(),
            path: path.into(),
            headers,
            body,
        })
    }
}

impl Shared {
    /// Which of the `possible` faults strikes a request now, if any.
    fn roll(&self, request: &Request, possible: &[Fault]) -> Option<Fault> {
        let line = format!("{} {}", request.method, request.path);
        let Dice {
            rng,
            rules,
            injected,
        } = &mut *lock(&self.dice);
        let mut applying = rules
            .iter()
            .filter(|rule| possible.contains(&rule.fault) && line.contains(&rule.target));
        let fault = applying.find(|rule| rng.f64() < rule.chance)?.fault;
        injected[fault as usize] += 1;
        Some(fault)
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[lock(&self.dice).rng.usize(..choices.len())]
    }

    fn serve(&self, stream: &TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream);
        loop {
            let request = Request::read(&mut reader)?;
            match self.roll(&request, &[Fault::Throttle, Fault::Fail, Fault::Cut]) {
                Some(Fault::Throttle) => refuse(stream, 429)?,
                Some(Fault::Fail) => refuse(stream, self.pick(&[500, 503, 504]))?,
                Some(_) => bail!("cut"),
                None => self.forward(&request, stream)?,
            }
        }
    }

    fn forward(&self, request: &Request, stream: &TcpStream) -> Result<()> {
        let headers: Vec<_> = request
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .collect();
        let response = self.upstream.open(
            &request.method,
            &request.path,
            &headers,
            request.body.clone(),
        )?;
        let status = response.status();
        let mut body = BufReader::new(response.into_body().into_reader());
        if status.is_success() && request.path.contains("watch=true") {
            return self.relay_watch(request, body, stream);
        }
        let mut text = String::new();
        body.read_to_string(&mut text)?;
        if status.is_success()
            && request.method != "GET"
            && self.roll(request, &[Fault::LoseReply]).is_some()
        {
            return if self.pick(&[true, false]) {
                refuse(stream, 504)
            } else {
                bail!("lost")
            };
        }
        answer(stream, status.as_u16(), &text)
    }

    fn relay_watch(
        &self,
        request: &Request,
        events: impl BufRead,
        mut stream: &TcpStream,
    ) -> Result<()> {
        stream.write_all(b"HTTP/1.1 200 \r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        // The empty event gives a watch that has nothing to say its chance of a fault.
        for event in [Ok(String::new())]
            .into_iter()
            .chain(events.lines().map(|line| Ok::<_, io::Error>(line? + "\n")))
        {
            let event = event?;
            match self.roll(request, &[Fault::Expire, Fault::Silence, Fault::Cut]) {
                None => chunk(stream, event.as_bytes())?,
                Some(Fault::Expire) => {
                    chunk(
                        stream,
                        format!("{}\n", json!({"type": "ERROR", "object": failure(410)}))
                            .as_bytes(),
                    )?;
                    break;
                }
                Some(Fault::Silence) => {
                    io::copy(&mut stream, &mut io::sink())?;
                    bail!("the client has given up");
                }
                Some(_) => {
                    chunk(stream, &event.as_bytes()[..event.len() / 2])?;
                    bail!("cut");
                }
            }
        }
        Ok(stream.write_all(b"0\r\n\r\n")?)
    }
}

fn failure(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure", "code": code, "message": "injected"})
}

fn refuse(stream: &TcpStream, code: u16) -> Result<()> {
    answer(stream, code, &failure(code).to_string())
}

fn answer(mut stream: &TcpStream, code: u16, body: &str) -> Result<()> {
    let retry = if code == 429 {
        "Retry-After: 1\r\n"
    } else {
        ""
    };
    let head = format!(
        "HTTP/1.1 {code} \r\n{retry}Content-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    Ok(stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?)
}

fn chunk(mut stream: &TcpStream, data: &[u8]) -> io::Result<()> {
    // An empty chunk would end the body.
    if data.is_empty() {
        return Ok(());
    }
    stream.write_all(&[format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat())
}
