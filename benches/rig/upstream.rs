//! A mock provider on a loopback port, which writes whatever bytes it is told to.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use super::server::{Request, read_body, read_head};

/// Starts one, and returns its address. `answer` gets each request, and returns whether to keep
/// the connection.
pub fn start(
    answer: impl Fn(Request, &mut TcpStream) -> io::Result<bool> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answer = Arc::new(answer);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || -> io::Result<()> {
                stream.set_nodelay(true)?;
                let mut reader = BufReader::new(stream);
                loop {
                    let (line, headers) = read_head(&mut reader)?;
                    let mut request = Request::new(line.trim_end_matches(" HTTP/1.1"), "");
                    read_body(&mut reader, &headers, &mut request.body)?;
                    if !answer(Request { headers, ..request }, reader.get_mut())? {
                        return Ok(());
                    }
                }
            });
        }
    });
    address
}

/// Writes a whole response. `headers` are lines, each with its line end.
pub fn respond(
    stream: &mut TcpStream,
    status: u16,
    headers: &str,
    body: &[u8],
) -> io::Result<bool> {
    let head = format!("HTTP/1.1 {status} OK\r\n{headers}content-length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).map(|()| true)
}

pub fn begin_stream(stream: &mut TcpStream, headers: &str) -> io::Result<()> {
    let head = format!("HTTP/1.1 200 OK\r\n{headers}transfer-encoding: chunked\r\n\r\n");
    stream.write_all(head.as_bytes())
}

/// An empty piece ends the stream.
pub fn send_piece(stream: &mut TcpStream, piece: &[u8]) -> io::Result<bool> {
    stream
        .write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())
        .map(|()| true)
}
