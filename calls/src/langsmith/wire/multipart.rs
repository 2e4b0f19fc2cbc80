//! `multipart/form-data`, read in place. Unlike a general parser, it goes on past a bad part.

use bytes::Bytes;
use foldhash::HashMap;
use memchr::memmem;

use super::{Arrival, Attachment, Delivery, HEAD, MAX_PARTS, Op, Part, TooManyParts, UNREADABLE};

pub fn decode(
    content_type: &str,
    body: &Bytes,
    delivery: &mut Delivery,
) -> Result<(), TooManyParts> {
    let media_type = content_type.parse::<mime::Mime>().ok();
    let boundary = media_type.as_ref().and_then(|media_type| media_type.get_param(mime::BOUNDARY));
    let delimiter = boundary.map(|boundary| format!("\r\n--{boundary}"));
    // The first delimiter may have no line break before it.
    let first =
        delimiter.as_ref().and_then(|delimiter| memmem::find(body, &delimiter.as_bytes()[2..]));
    let (Some(delimiter), Some(first)) = (delimiter, first) else {
        delivery.keep_raw(UNREADABLE, body.clone());
        return Ok(());
    };

    let finder = memmem::Finder::new(&delimiter);
    let mut rest = body.slice(first + delimiter.len() - 2..);
    let mut grouper = Grouper { delivery, latest: HashMap::default() };
    for _ in 0..=MAX_PARTS {
        if rest.starts_with(b"--") || rest.trim_ascii().is_empty() {
            return Ok(());
        }
        let Some(end) = finder.find(&rest) else {
            // With no delimiter after it, the part may be cut short.
            grouper.delivery.keep_raw(UNREADABLE, rest);
            return Ok(());
        };
        let section = rest.split_to(end + delimiter.len()).split_to(end);
        match read_part(&section) {
            Some((part, media_type)) => grouper.add(part, media_type),
            None => grouper.delivery.keep_raw(UNREADABLE, section),
        }
    }
    Err(TooManyParts)
}

/// A section's part, with its media type.
fn read_part(section: &Bytes) -> Option<(Part, &str)> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let start = section.trim_ascii_start();
    let httparse::Status::Complete((len, headers)) =
        httparse::parse_headers(start, &mut headers).ok()?
    else {
        return None;
    };
    let parameters = |name: &str| {
        let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        header.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
    };
    let (_, name) = parameters("content-disposition")
        .split_once("; name=")
        .or(parameters("content-disposition").split_once(";name="))?;
    let name =
        name.strip_prefix('"').map_or(name.split(';').next(), |quoted| quoted.split('"').next())?;
    // The JS client puts the part's length among the media type's parameters.
    let media_type = parameters("content-type").split("; length=").next()?;
    Some((Part { name: name.into(), bytes: section.slice_ref(&start[len..]) }, media_type))
}

/// Gathers parts into arrivals by their names.
struct Grouper<'a> {
    delivery: &'a mut Delivery,
    /// Each run's latest post and latest patch, as indexes of the delivery's arrivals.
    latest: HashMap<String, [Option<usize>; 2]>,
}

impl Grouper<'_> {
    fn add(&mut self, Part { name, bytes }: Part, media_type: &str) {
        let mut words = name.splitn(3, '.');
        let kind = words.next().unwrap_or_default();
        let run = words.next().filter(|run| !run.is_empty());
        let field = words.next();
        let arrivals = &mut self.delivery.arrivals;
        match (Op::parse(kind), run, field) {
            (Some(op), Some(run), field) => {
                let name = field.unwrap_or(HEAD);
                let latest = &mut self.latest.entry(run.into()).or_default()[op as usize];
                // A part that comes again starts another arrival. So does an absurd number of them.
                let has_room = |&index: &usize| {
                    arrivals[index].parts.len() < 64
                        && arrivals[index].parts.iter().all(|part| part.name != name)
                };
                let index = *latest.insert(latest.filter(has_room).unwrap_or(arrivals.len()));
                if index == arrivals.len() {
                    arrivals.push(Arrival {
                        op,
                        run: run.into(),
                        parts: Vec::new(),
                        attachments: Vec::new(),
                    });
                }
                arrivals[index].parts.push(Part { name: name.into(), bytes });
            }
            (None, Some(run), Some(file))
                if kind == "attachment" && self.latest.contains_key(run) =>
            {
                let index =
                    self.latest[run].into_iter().flatten().max().expect("an entry has an arrival");
                arrivals[index].attachments.push(Attachment {
                    part: Part { name: file.into(), bytes },
                    media_type: media_type.into(),
                });
            }
            _ => self.delivery.keep_raw(&name, bytes),
        }
    }
}
