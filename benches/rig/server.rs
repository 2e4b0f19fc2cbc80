//! The real binary on a loopback port, and an HTTP client plain enough to misbehave.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};

pub struct Served {
    pub child: Child,
    /// `127.0.0.1:PORT`.
    pub address: String,
    /// Empty with `--keys`.
    pub token: String,
    log: BufReader<ChildStderr>,
}

impl Served {
    /// Starts a `bodycut serve` command on a free port.
    pub fn start(mut command: Command) -> Self {
        let mut child =
            command.args(["--listen", "127.0.0.1:0"]).stderr(Stdio::piped()).spawn().unwrap();
        let (mut log, mut greeting) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        while !greeting.contains("read it at") {
            assert!(log.read_line(&mut greeting).unwrap() > 0, "the server ended: {greeting}");
        }
        let word_after = |text| {
            greeting
                .split_once(text)
                .and_then(|(_, rest)| rest.split_whitespace().next())
                .unwrap_or_default()
                .to_owned()
        };
        Self {
            address: word_after("listening on http://"),
            token: word_after("token="),
            child,
            log,
        }
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.address).unwrap()
    }

    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends SIGTERM, asserts a clean exit, and returns the rest of its log.
    pub fn stop(mut self) -> String {
        self.terminate();
        let log = io::read_to_string(&mut self.log).unwrap();
        assert!(self.child.wait().unwrap().success(), "{log}");
        log
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

#[derive(Clone)]
pub struct Request {
    /// The method and the path.
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(line: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { line: line.into(), headers: Vec::new(), body: body.into() }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// All that comes before the body. `Host` and `Content-Length` are added unless they are given.
    pub fn head(&self) -> String {
        let has = |names: &[&str]| self.headers.iter().any(|(name, _)| names.contains(&&**name));
        let mut head = format!("{} HTTP/1.1\r\n", self.line);
        head.extend((!has(&["host"])).then_some("host: localhost\r\n"));
        head.extend(
            (!has(&["content-length", "transfer-encoding"]))
                .then(|| format!("content-length: {}\r\n", self.body.len())),
        );
        head.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        head + "\r\n"
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub retry_after: Option<String>,
    pub headers: Headers,
    pub body: Vec<u8>,
}

/// Names are in lower case.
pub type Headers = Vec<(String, String)>;

/// One connection, kept alive.
pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn connect(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, request: &Request) -> io::Result<Reply> {
        self.start(request)?;
        self.reply()
    }

    pub fn start(&mut self, request: &Request) -> io::Result<()> {
        self.0.get_mut().write_all(request.head().as_bytes())?;
        self.0.get_mut().write_all(&request.body)
    }

    pub fn reply(&mut self) -> io::Result<Reply> {
        let (line, headers) = read_head(&mut self.0)?;
        let status = line.split(' ').nth(1).unwrap().parse().unwrap();
        let mut body = Vec::new();
        read_body(&mut self.0, &headers, &mut body)?;
        Ok(Reply {
            status,
            retry_after: header(&headers, "retry-after").map(Into::into),
            headers,
            body,
        })
    }
}

pub fn header<'a>(headers: &'a Headers, name: &str) -> Option<&'a str> {
    headers.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match reader.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().into()),
    }
}

/// A message's first line and its headers.
pub fn read_head(reader: &mut impl BufRead) -> io::Result<(String, Headers)> {
    let first = read_line(reader)?;
    let mut headers = Vec::new();
    while let Some((name, value)) = read_line(reader)?.split_once(':') {
        headers.push((name.to_ascii_lowercase(), value.trim().into()));
    }
    Ok((first, headers))
}

/// The next piece of a chunked body, which is empty at its end.
pub fn read_piece(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut piece =
        vec![0; usize::from_str_radix(&read_line(reader)?, 16).map_err(io::Error::other)?];
    reader.read_exact(&mut piece)?;
    read_line(reader)?;
    Ok(piece)
}

/// After an error, `body` has the pieces that came before it.
pub fn read_body(
    reader: &mut impl BufRead,
    headers: &Headers,
    body: &mut Vec<u8>,
) -> io::Result<()> {
    if header(headers, "transfer-encoding").is_none() {
        body.resize(header(headers, "content-length").map_or(0, |len| len.parse().unwrap()), 0);
        return reader.read_exact(body);
    }
    while let piece = read_piece(reader)?
        && !piece.is_empty()
    {
        body.extend(piece);
    }
    Ok(())
}
