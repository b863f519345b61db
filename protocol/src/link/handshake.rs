//! Opening a connection: each side proves that it knows the job's secret, which never crosses.
//!
//! ```text
//! dialer                      acceptor
//!   greeting  ------------->                | "undylnk" | version: u8 | from: u32 | to: u32 |
//!             <-------------  greeting      | incarnation: u32 | nonce: 16 bytes |
//!   proof     ------------->
//!             <-------------  proof         | received: u64 | HMAC-SHA256: 32 bytes |
//! ```
//!
//! The HMAC covers the prover's side, both greetings and `received`. The acceptor proves last, so
//! a stranger who connects gets nothing that was computed from the secret.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::{LinkError, field};
use crate::stream::WORD_BYTES;
use crate::{Incarnation, Position, Rank};

const MAGIC: [u8; 8] = *b"undylnk\x02";
const GREETING_BYTES: usize = 36;
const PROOF_BYTES: usize = 40;

/// Fresh randomness, for one handshake.
pub type Nonce = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Dialer,
    Acceptor,
}

/// Who the local end of a connection is.
#[derive(Clone, Copy)]
pub struct Credentials {
    pub secret: [u8; 32],
    pub ranks: u32,
    pub rank: Rank,
    pub incarnation: Incarnation,
}

/// What a peer that knows the secret has said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proven {
    pub peer: Rank,
    pub incarnation: Incarnation,
    /// The end of its copy of our stream.
    pub received: Position,
}

enum Stage {
    AwaitingGreeting { expected: Option<Rank> },
    AwaitingProof { peer: Rank, incarnation: Incarnation },
    Proven(Proven),
}

pub struct Handshake {
    local: Credentials,
    side: Side,
    nonce: Nonce,
    stage: Stage,
    /// The dialer's greeting, then the acceptor's.
    transcript: Vec<u8>,
    input: Vec<u8>,
    output: Vec<u8>,
    has_proved: bool,
}

impl Handshake {
    pub fn dial(local: Credentials, peer: Rank, nonce: Nonce) -> Handshake {
        let stage = Stage::AwaitingGreeting { expected: Some(peer) };
        let mut handshake =
            Handshake { side: Side::Dialer, stage, ..Handshake::accept(local, nonce) };
        handshake.greet(peer);
        handshake
    }

    pub fn accept(local: Credentials, nonce: Nonce) -> Handshake {
        Handshake {
            local,
            side: Side::Acceptor,
            nonce,
            stage: Stage::AwaitingGreeting { expected: None },
            transcript: Vec::new(),
            input: Vec::new(),
            output: Vec::new(),
            has_proved: false,
        }
    }

    pub fn side(&self) -> Side {
        self.side
    }

    /// How many bytes may be read now. What comes after the peer's proof is frames.
    pub fn wanted(&self) -> usize {
        match self.stage {
            Stage::AwaitingGreeting { .. } => GREETING_BYTES - self.input.len(),
            Stage::AwaitingProof { .. } => PROOF_BYTES - self.input.len(),
            Stage::Proven(_) => 0,
        }
    }

    /// Takes at most [`Handshake::wanted`] bytes.
    pub fn handle_input(&mut self, bytes: &[u8]) -> Result<(), LinkError> {
        assert!(bytes.len() <= self.wanted());
        self.input.extend_from_slice(bytes);
        if self.wanted() > 0 {
            return Ok(());
        }
        let message = std::mem::take(&mut self.input);
        self.stage = match self.stage {
            Stage::AwaitingGreeting { expected } => self.handle_greeting(&message, expected)?,
            Stage::AwaitingProof { peer, incarnation } => {
                Stage::Proven(Proven { peer, incarnation, received: self.verify(&message)? })
            }
            Stage::Proven(proven) => Stage::Proven(proven),
        };
        Ok(())
    }

    pub fn poll_proven(&self) -> Option<Proven> {
        if let Stage::Proven(proven) = self.stage { Some(proven) } else { None }
    }

    /// The peer to which it is this side's turn to [`Handshake::prove`] itself.
    pub fn poll_turn(&self) -> Option<Rank> {
        match (self.side, &self.stage) {
            _ if self.has_proved => None,
            (Side::Dialer, Stage::AwaitingProof { peer, .. }) => Some(*peer),
            (_, Stage::Proven(proven)) => Some(proven.peer),
            _ => None,
        }
    }

    /// From now on, no other connection may add to the stream that ends at `received`.
    pub fn prove(&mut self, received: Position) {
        assert!(self.poll_turn().is_some(), "a proof out of turn would serve a stranger");
        self.has_proved = true;
        self.output.extend(received.0.to_le_bytes());
        self.output.extend(self.mac(self.side, received).finalize().into_bytes());
    }

    pub fn poll_output(&self) -> &[u8] {
        &self.output
    }

    pub fn handle_written(&mut self, count: usize) {
        self.output.drain(..count);
    }

    fn greet(&mut self, peer: Rank) {
        let numbers = [self.local.rank.0, peer.0, self.local.incarnation.0].map(u32::to_le_bytes);
        let greeting = [&MAGIC[..], numbers.as_flattened(), &self.nonce].concat();
        self.transcript.extend(&greeting);
        self.output.extend(greeting);
    }

    fn handle_greeting(
        &mut self,
        bytes: &[u8],
        expected: Option<Rank>,
    ) -> Result<Stage, LinkError> {
        let fields = &mut bytes.strip_prefix(&MAGIC).ok_or(LinkError::Foreign)?;
        let [from, to, incarnation] = [(); 3].map(|()| u32::from_le_bytes(field(fields)));
        let peer = Rank(from);
        let is_peer = from < self.local.ranks && from != to;
        if !is_peer || Rank(to) != self.local.rank || expected.is_some_and(|rank| rank != peer) {
            return Err(LinkError::Misdirected);
        }
        self.transcript.extend(bytes);
        if self.side == Side::Acceptor {
            self.greet(peer);
        }
        Ok(Stage::AwaitingProof { peer, incarnation: Incarnation(incarnation) })
    }

    fn verify(&self, mut proof: &[u8]) -> Result<Position, LinkError> {
        let received = Position(u64::from_le_bytes(field(&mut proof)));
        let prover = if self.side == Side::Dialer { Side::Acceptor } else { Side::Dialer };
        self.mac(prover, received).verify_slice(proof).map_err(|_| LinkError::WrongSecret)?;
        match received.0.is_multiple_of(WORD_BYTES as u64) {
            true => Ok(received),
            false => Err(LinkError::OutOfPlace),
        }
    }

    fn mac(&self, prover: Side, received: Position) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.local.secret).expect("HMAC takes a key of any size");
        Mac::chain_update(mac, [prover as u8])
            .chain_update(&self.transcript)
            .chain_update(received.0.to_le_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: [u8; 32] = *b"0123456789abcdefghijklmnopqrstuv";

    fn credentials(rank: u32) -> Credentials {
        Credentials {
            secret: SECRET,
            ranks: 3,
            rank: Rank(rank),
            incarnation: Incarnation(rank + 5),
        }
    }

    fn pair() -> [Handshake; 2] {
        [
            Handshake::dial(credentials(0), Rank(1), [1; 16]),
            Handshake::accept(credentials(1), [2; 16]),
        ]
    }

    /// Carries bytes in pieces of `piece` until both sides are silent. Returns all that crossed.
    fn converse(
        ends: &mut [Handshake; 2],
        piece: usize,
        tamper: impl Fn(usize, u8) -> u8,
    ) -> Result<Vec<u8>, LinkError> {
        let mut wire = Vec::new();
        while let Some(from) = ends.iter().position(|end| !end.poll_output().is_empty()) {
            let start = wire.len();
            let bytes = ends[from].poll_output().iter().take(piece).zip(start..);
            wire.extend(bytes.map(|(&byte, offset)| tamper(offset, byte)));
            ends[from].handle_written(wire.len() - start);
            let to = &mut ends[1 - from];
            to.handle_input(&wire[start..])?;
            if let Some(peer) = to.poll_turn() {
                to.prove(Position(800 + 8 * u64::from(peer.0)));
            }
        }
        Ok(wire)
    }

    #[test]
    fn each_side_learns_who_the_other_is_and_how_far_it_got() {
        for piece in 1..=PROOF_BYTES {
            let mut ends = pair();
            let wire = converse(&mut ends, piece, |_, byte| byte).unwrap();
            let proven = |rank, received| {
                let (peer, incarnation) = (Rank(rank), Incarnation(rank + 5));
                Some(Proven { peer, incarnation, received: Position(received) })
            };
            assert_eq!(ends.map(|end| end.poll_proven()), [proven(1, 800), proven(0, 808)]);
            assert!(!wire.windows(4).any(|run| SECRET.windows(4).any(|part| part == run)));
        }
    }

    #[test]
    fn a_stranger_gets_no_proof() {
        let mut ends = pair();
        ends[0].local.secret[31] ^= 1;
        assert_eq!(converse(&mut ends, 64, |_, byte| byte), Err(LinkError::WrongSecret));
        assert!(ends[1].poll_output().is_empty() && ends[1].poll_turn().is_none());
    }

    #[test]
    fn every_byte_is_covered() {
        for target in 0..2 * (GREETING_BYTES + PROOF_BYTES) {
            let flip = |offset, byte| byte ^ u8::from(offset == target) << 3;
            assert!(converse(&mut pair(), 64, flip).is_err(), "byte {target}");
        }
    }

    #[test]
    fn a_recorded_conversation_is_no_use() {
        let wire = converse(&mut pair(), 64, |_, byte| byte).unwrap();
        let mut acceptor = Handshake::accept(credentials(1), [3; 16]);
        acceptor.handle_input(&wire[..GREETING_BYTES]).unwrap();
        let proof = &wire[2 * GREETING_BYTES..][..PROOF_BYTES];
        assert_eq!(acceptor.handle_input(proof), Err(LinkError::WrongSecret));
    }

    #[test]
    fn a_dialer_is_not_fooled_by_its_own_proof() {
        let echo = |wire: Vec<u8>| {
            let start = 2 * GREETING_BYTES + PROOF_BYTES;
            move |offset: usize, byte| {
                if offset < start { byte } else { wire[offset - PROOF_BYTES] }
            }
        };
        let wire = converse(&mut pair(), 64, |_, byte| byte).unwrap();
        assert_eq!(converse(&mut pair(), 64, echo(wire)), Err(LinkError::WrongSecret));
    }

    #[test]
    fn a_port_that_another_rank_has_taken_over_refuses() {
        let mut ends = pair();
        ends[1].local.rank = Rank(2);
        assert_eq!(converse(&mut ends, 64, |_, byte| byte), Err(LinkError::Misdirected));
    }
}
