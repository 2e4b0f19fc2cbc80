//! Our cutters and their peers, behind one interface. All run on one thread.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};

use bodycut_fast::pack::Pack;
use bodycut_fast::provider_body::Fast;
use bodycut_reference::pack::{content_hash, varint};
use bodycut_reference::provider_body::Reference;
use bodycut_reference::{Body, Bytes, Cutter, Digest, Outcome};
use bodycut_sim::published_labels;
use zstd::zstd_safe::{CCtx, CParameter, DCtx, compress_bound};

use super::workloads::Bodies;

/// What cutting a conversation left behind.
pub type Archive = Vec<Bytes>;
/// Takes each rebuilt body, in order.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Team {
    Ours,
    Peer,
    /// It stores nothing, and shows how fast the bytes can be looked at.
    Limit,
}

pub struct Contestant {
    pub name: &'static str,
    pub team: Team,
    pub cut: fn(&Bodies) -> Archive,
    /// Starts cold, from an archive of so many bodies.
    pub rebuild: fn(&Archive, usize, Sink),
}

pub const CONTESTANTS: [Contestant; 10] = [
    Contestant { name: "sha-256", team: Team::Limit, cut: sha256_pass, rebuild: |_, _, _| () },
    Contestant {
        name: "reference",
        team: Team::Ours,
        cut: cut_with::<Reference>,
        rebuild: rebuild_with::<Reference>,
    },
    Contestant {
        name: "fast",
        team: Team::Ours,
        cut: cut_with::<Fast>,
        rebuild: rebuild_with::<Fast>,
    },
    Contestant { name: "pack", team: Team::Ours, cut: pack, rebuild: unpack },
    Contestant { name: "zstd-per-body", team: Team::Peer, cut: delta::<1>, rebuild: undelta::<1> },
    Contestant { name: "zstd-delta", team: Team::Peer, cut: delta::<32>, rebuild: undelta::<32> },
    Contestant { name: "fastcdc", team: Team::Peer, cut: chunk, rebuild: unchunk },
    Contestant { name: "zstd-3", team: Team::Peer, cut: whole_log::<3, false>, rebuild: read_log },
    Contestant {
        name: "zstd-3-long",
        team: Team::Peer,
        cut: whole_log::<3, true>,
        rebuild: read_log,
    },
    Contestant {
        name: "zstd-19-long",
        team: Team::Peer,
        cut: whole_log::<19, true>,
        rebuild: read_log,
    },
];

impl Contestant {
    /// A fast wrong answer earns no score.
    pub fn check(&self, archive: &Archive, bodies: &Bodies) {
        let mut expected = bodies.iter();
        (self.rebuild)(archive, bodies.len(), &mut |body| {
            assert!(expected.next().is_some_and(|sent| sent == body), "{} is wrong", self.name)
        });
        assert!(self.team == Team::Limit || expected.next().is_none(), "{} lost bodies", self.name);
    }

    /// A `provider_body/1` record is a line, so its line feed counts.
    pub fn landed(&self, archive: &Archive) -> u64 {
        let framing = usize::from(matches!(self.name, "reference" | "fast"));
        archive.iter().map(|part| (part.len() + framing) as u64).sum()
    }
}

pub fn id(index: usize) -> String {
    format!("r{index}:request")
}

fn sha256_pass(bodies: &Bodies) -> Archive {
    bodies.iter().for_each(|body| _ = std::hint::black_box(Digest::of(body)));
    Vec::new()
}

fn cut_with<C: Cutter + Default>(bodies: &Bodies) -> Archive {
    let (mut cutter, labels) = (C::default(), published_labels());
    let records = bodies.iter().enumerate().map(|(index, bytes)| {
        match cutter.cut(&Body { id: &id(index), labels: &labels, bytes }) {
            Ok(Outcome::Landed(record)) => record,
            other => panic!("{other:?}"),
        }
    });
    records.collect()
}

fn rebuild_with<C: Cutter + Default>(records: &Archive, count: usize, sink: Sink) {
    let (mut cutter, mut body) = (C::default(), Vec::new());
    records.iter().for_each(|record| _ = cutter.add(record.clone()).unwrap());
    for index in 0..count {
        cutter.rebuild(&id(index), &mut body).unwrap();
        sink(&body);
    }
}

/// `pack/1` records through zstd -3 in blocks of 1 MiB, so at the level of its peers.
fn pack(bodies: &Bodies) -> Archive {
    let mut joined = Vec::new();
    cut_with::<Pack>(bodies).iter().for_each(|record| varint::write_bytes(record, &mut joined));
    let mut compressor = zstd::bulk::Compressor::new(3).unwrap();
    joined.chunks(1 << 20).map(|block| compressor.compress(block).unwrap().into()).collect()
}

fn unpack(blocks: &Archive, count: usize, sink: Sink) {
    let joined = Bytes::from(zstd::decode_all(&blocks.concat()[..]).unwrap());
    let mut rest = &joined[..];
    let records =
        std::iter::from_fn(|| varint::read_bytes(&mut rest).map(|record| joined.slice_ref(record)));
    rebuild_with::<Pack>(&records.collect(), count, sink);
}

/// zstd -3 against the previous body, starting afresh every `RESTART` bodies.
fn delta<const RESTART: usize>(bodies: &Bodies) -> Archive {
    let (mut context, mut frame) = (CCtx::create(), Vec::new());
    let frames = bodies.iter().enumerate().map(|(index, body)| {
        if index % RESTART > 0 {
            context.ref_prefix(&bodies[index - 1]).unwrap();
            // As `zstd --patch-from` does, so that the whole previous body is in reach.
            let window_log = (2 * body.len().max(bodies[index - 1].len())).max(1024).ilog2() + 1;
            context.set_parameter(CParameter::WindowLog(window_log)).unwrap();
            context.set_parameter(CParameter::EnableLongDistanceMatching(window_log > 21)).unwrap();
        }
        frame.clear();
        frame.reserve(compress_bound(body.len()));
        context.compress2(&mut frame, body).unwrap();
        Bytes::copy_from_slice(&frame)
    });
    frames.collect()
}

fn undelta<const RESTART: usize>(frames: &Archive, _: usize, sink: Sink) {
    let mut previous = Vec::new();
    for (index, frame) in frames.iter().enumerate() {
        let mut body = Vec::with_capacity(
            zstd::zstd_safe::get_frame_content_size(frame).unwrap().unwrap() as usize,
        );
        let prefix = if index % RESTART > 0 { &previous[..] } else { &[] };
        DCtx::create().decompress_using_dict(&mut body, frame, prefix).unwrap();
        sink(&body);
        previous = body;
    }
}

/// FastCDC at 2 KiB, each new chunk through zstd -3. The last part lists each body's chunks.
fn chunk(bodies: &Bodies) -> Archive {
    let (mut known, mut parts, mut lists) = (HashMap::new(), Archive::new(), Vec::new());
    let mut compressor = zstd::bulk::Compressor::new(3).unwrap();
    for body in bodies {
        for chunk in fastcdc::v2020::FastCDC::new(body, 512, 2048, 8192) {
            let bytes = &body[chunk.offset..][..chunk.length];
            let number = *known.entry(content_hash(bytes)).or_insert_with(|| {
                parts.push(compressor.compress(bytes).unwrap().into());
                parts.len()
            });
            varint::write(number as u64, &mut lists);
        }
        lists.push(0);
    }
    parts.push(compressor.compress(&lists).unwrap().into());
    parts
}

fn unchunk(parts: &Archive, _: usize, sink: Sink) {
    let mut chunks: Vec<_> =
        parts.iter().map(|part| zstd::decode_all(&part[..]).unwrap()).collect();
    let (lists, mut body) = (chunks.pop().unwrap(), Vec::new());
    let mut rest = &lists[..];
    while let Some(number) = varint::read(&mut rest) {
        match number.checked_sub(1) {
            Some(index) => body.extend(&chunks[index as usize]),
            None => sink(&std::mem::take(&mut body)),
        }
    }
}

/// The log as one zstd stream, with `--long=27` if `LONG`. It cannot be read by id.
pub fn whole_log<const LEVEL: i32, const LONG: bool>(bodies: &Bodies) -> Archive {
    let mut encoder = zstd::Encoder::new(Vec::new(), LEVEL).unwrap();
    encoder
        .set_pledged_src_size(Some(bodies.iter().map(|body| body.len() as u64 + 1).sum()))
        .unwrap();
    if LONG {
        encoder.long_distance_matching(true).unwrap();
        encoder.window_log(27).unwrap();
    }
    bodies
        .iter()
        .for_each(|body| encoder.write_all(body).and_then(|()| encoder.write_all(b"\n")).unwrap());
    vec![encoder.finish().unwrap().into()]
}

fn read_log(archive: &Archive, _: usize, sink: Sink) {
    let (mut lines, mut line) = (
        BufReader::with_capacity(1 << 17, zstd::Decoder::new(&archive[0][..]).unwrap()),
        Vec::new(),
    );
    while lines.read_until(b'\n', &mut line).unwrap() > 0 {
        sink(&line[..line.len() - 1]);
        line.clear();
    }
}
