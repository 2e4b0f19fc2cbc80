//! A radix tree of the bodies seen, with checkpoints along it.
//!
//! One walk from the root compares a body with all earlier ones, however many conversations
//! interleave. What two bodies share is then where their paths part.

use std::ops::Range;

use bodycut_reference::provider_body::{Piece, Unsplittable};
use bodycut_reference::{Bytes, Digest};

use super::scan::{self, Checkpoint, LinkedPiece, Object};
use crate::common_prefix;

pub type NodeId = usize;

const ROOT: NodeId = 0;

#[derive(Default)]
struct Node {
    bytes: Bytes,
    /// The length of the front that ends with this node.
    end: usize,
    parent: NodeId,
    /// Each child with its first byte.
    children: Vec<(u8, NodeId)>,
    /// The checkpoints that lie in this node.
    checkpoints: Range<usize>,
}

pub struct Fronts {
    nodes: Vec<Node>,
    checkpoints: Vec<Checkpoint>,
    pieces: Vec<LinkedPiece>,
    bytes: usize,
}

/// All that cutting needs to know about a body's bytes.
pub struct Study {
    pub digest: Digest,
    pub end: NodeId,
    pub object: Result<Object, Unsplittable>,
    /// How many of them had to be read.
    pub scanned: usize,
}

impl Default for Fronts {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], checkpoints: Vec::new(), pieces: Vec::new(), bytes: 0 }
    }
}

impl Fronts {
    /// Roughly the memory held.
    pub fn size(&self) -> usize {
        self.bytes
            + size_of_val(&*self.nodes)
            + size_of_val(&*self.checkpoints)
            + size_of_val(&*self.pieces)
    }

    /// Adds a body to the tree, reading only what follows its last shared checkpoint.
    pub fn study(&mut self, body: &[u8]) -> Study {
        let (mut end, resume) = self.descend(body);
        let known = self.nodes[end].end;
        let resume = resume.map_or_else(Checkpoint::default, |at| self.checkpoints[at].clone());
        let scanned = body.len() - resume.at;
        let first_new = self.checkpoints.len();
        let (digest, object) =
            scan::scan(body, resume, known, &mut self.checkpoints, &mut self.pieces);
        if known < body.len() {
            let (parent, checkpoints) = (end, first_new..self.checkpoints.len());
            end = self.nodes.len();
            self.nodes[parent].children.push((body[known], end));
            let bytes = Bytes::copy_from_slice(&body[known..]);
            self.bytes += bytes.len();
            self.nodes.push(Node {
                bytes,
                end: body.len(),
                parent,
                children: Vec::new(),
                checkpoints,
            });
        }
        Study { digest, end, object, scanned }
    }

    /// The node where `body` leaves the tree, and the last checkpoint on the way there.
    fn descend(&mut self, body: &[u8]) -> (NodeId, Option<usize>) {
        let (mut at, mut checkpoint) = (ROOT, None);
        loop {
            let node = &self.nodes[at];
            checkpoint = node.checkpoints.clone().next_back().or(checkpoint);
            let rest = &body[node.end..];
            let Some(slot) =
                node.children.iter().position(|(first, _)| rest.first() == Some(first))
            else {
                return (at, checkpoint);
            };
            let child = node.children[slot].1;
            let shared = common_prefix(&self.nodes[child].bytes, rest);
            if shared < self.nodes[child].bytes.len() {
                self.nodes[at].children[slot].1 = self.split(child, shared);
            }
            at = self.nodes[at].children[slot].1;
        }
    }

    /// Moves the first `len` bytes of `lower` into a new parent, so that ids keep their ends.
    fn split(&mut self, lower: NodeId, len: usize) -> NodeId {
        let upper = self.nodes.len();
        let node = &mut self.nodes[lower];
        let bytes = node.bytes.split_to(len);
        let end = node.end - node.bytes.len();
        let first = node.checkpoints.start;
        node.checkpoints.start +=
            self.checkpoints[node.checkpoints.clone()].partition_point(|c| c.at <= end);
        let (checkpoints, children) = (first..node.checkpoints.start, vec![(node.bytes[0], lower)]);
        let parent = std::mem::replace(&mut node.parent, upper);
        self.nodes.push(Node { bytes, end, parent, children, checkpoints });
        upper
    }

    /// The length of the front that two bodies share.
    pub fn shared(&self, mut a: NodeId, mut b: NodeId) -> usize {
        while a != b {
            let deeper = if self.nodes[a].end > self.nodes[b].end { &mut a } else { &mut b };
            *deeper = self.nodes[*deeper].parent;
        }
        self.nodes[a].end
    }

    /// The object's pieces that end after `offset`, in order.
    pub fn pieces_after(&self, object: &Object, offset: usize) -> Vec<Piece> {
        let backwards = std::iter::successors(object.last_piece, |&at| self.pieces[at].previous)
            .map(|at| &self.pieces[at].piece)
            .take_while(|piece| piece.range.end > offset);
        let mut pieces = Vec::with_capacity(backwards.clone().count());
        pieces.extend(backwards.cloned());
        pieces.reverse();
        pieces
    }
}
