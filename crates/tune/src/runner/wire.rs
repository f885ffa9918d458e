//! How messages travel between a tuner and a worker: a line of JSON each, after the pieces of its attachment.
//!
//! A message's line starts with `#N `, where N numbers the request that it is or answers. The opening exchange, which
//! every version must be able to read, and a worker's beats have no number. A piece is the line
//! `piece LENGTH CHECKSUM`, that many bytes, and a newline. A worker's lines start with [`TAG`]. All else that its
//! runner prints, such as a login banner, is noise.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::FileExt;

use rtvm_ir::Tensor;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

pub(super) const TAG: &str = "<rtvm-worker> ";
const PIECE: &str = "piece ";
const PIECE_BYTES: usize = 256 << 10;
const LINE_BYTES: usize = 16 << 20;
pub(super) const ATTACHMENT_BYTES: u64 = 16 << 30;

/// Bytes that go with a message.
pub(super) enum Attachment {
    None,
    File(File),
    /// One after another, with nothing between them.
    Tensors(Vec<Tensor>),
}

#[derive(Debug, PartialEq)]
pub(super) enum Frame {
    Message { number: Option<u64>, json: Vec<u8> },
    Piece(Vec<u8>),
    Noise(Vec<u8>),
}

pub(super) fn send(
    out: &mut dyn Write,
    tag: &str,
    number: Option<u64>,
    message: &impl Serialize,
    attached: &Attachment,
) -> io::Result<()> {
    let mut send_piece = |piece: &[u8]| {
        let heading = format!("{tag}{PIECE}{} {:016x}\n", piece.len(), xxh3_64(piece));
        out.write_all(&[heading.as_bytes(), piece, b"\n"].concat())
    };
    match attached {
        Attachment::None => {}
        Attachment::Tensors(tensors) => {
            tensors.iter().flat_map(|tensor| tensor.bytes().chunks(PIECE_BYTES)).try_for_each(send_piece)?;
        }
        Attachment::File(file) => {
            let (mut piece, mut offset) = (vec![0; PIECE_BYTES], 0);
            while let length @ 1.. = file.read_at(&mut piece, offset)? {
                send_piece(&piece[..length])?;
                offset += length as u64;
            }
        }
    }
    let number = number.map(|number| format!("#{number} ")).unwrap_or_default();
    out.write_all(format!("{tag}{number}{}\n", serde_json::to_string(message)?).as_bytes())?;
    out.flush()
}

/// The frames of a stream. An error says what is damaged or too large; nothing after it can be trusted.
pub(super) struct Frames<R> {
    input: R,
    tag: &'static str,
    /// Since the last message.
    attached: u64,
}

impl<R: BufRead> Frames<R> {
    pub fn new(input: R, tag: &'static str) -> Self {
        Self { input, tag, attached: 0 }
    }

    fn read(&mut self) -> Result<Option<Frame>, String> {
        let mut line = Vec::new();
        let mut limited = self.input.by_ref().take(LINE_BYTES as u64 + 1);
        if limited.read_until(b'\n', &mut line).map_err(|error| error.to_string())? == 0 {
            return Ok(None);
        }
        if line.len() > LINE_BYTES {
            return Err(format!("a line is longer than the limit of {} MiB", LINE_BYTES >> 20));
        }
        // A banner with no last newline stands before the tag.
        let tagged = (0..line.len()).find_map(|start| line[start..].strip_prefix(self.tag.as_bytes()));
        let Some(text) = tagged else { return Ok(Some(Frame::Noise(line))) };
        Ok(Some(match text.strip_prefix(PIECE.as_bytes()) {
            Some(heading) => Frame::Piece(self.read_piece(&String::from_utf8_lossy(heading))?),
            None => {
                self.attached = 0;
                let (number, json) = split_number(text).map_or((None, text), |(number, json)| (Some(number), json));
                Frame::Message { number, json: json.to_vec() }
            }
        }))
    }

    fn read_piece(&mut self, heading: &str) -> Result<Vec<u8>, String> {
        let parsed = heading
            .trim_end()
            .split_once(' ')
            .and_then(|(length, checksum)| length.parse::<usize>().ok().zip(u64::from_str_radix(checksum, 16).ok()));
        let (length, checksum) =
            parsed.filter(|&(length, _)| length > 0).ok_or("a piece of data has no length and checksum")?;
        if length > PIECE_BYTES {
            return Err(format!("a piece of data has {length} bytes, past the limit of {} KiB", PIECE_BYTES >> 10));
        }
        self.attached += length as u64;
        if self.attached > ATTACHMENT_BYTES {
            return Err(format!("a model or its arrays pass the limit of {} GiB", ATTACHMENT_BYTES >> 30));
        }
        let mut piece = vec![0; length + 1];
        self.input.read_exact(&mut piece).map_err(|_| "the stream ends within a piece of data")?;
        if piece.pop() != Some(b'\n') || xxh3_64(&piece) != checksum {
            return Err("a piece of data does not match its checksum; the runner must pass bytes unchanged".into());
        }
        Ok(piece)
    }
}

fn split_number(line: &[u8]) -> Option<(u64, &[u8])> {
    let (number, rest) = str::from_utf8(line).ok()?.strip_prefix('#')?.split_once(' ')?;
    Some((number.parse().ok()?, rest.as_bytes()))
}

impl<R: BufRead> Iterator for Frames<R> {
    type Item = Result<Frame, String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(bytes: &[u8]) -> Vec<u8> {
        let (mut stream, tensor) = (Vec::new(), Tensor::from_vec([bytes.len()], bytes.to_vec()));
        send(&mut stream, TAG, Some(3), &7, &Attachment::Tensors(vec![tensor])).unwrap();
        stream
    }

    fn read(stream: impl Read) -> Result<Vec<Frame>, String> {
        Frames::new(io::BufReader::new(stream), TAG).collect()
    }

    #[test]
    fn any_bytes_arrive_whole_after_a_banner() {
        let bytes = [TAG.as_bytes(), b"\r\n\0\xff"].concat().repeat(20_000);
        let stream = [b"Welcome to rtvm-worker 3\n\xffno newline", &sent(&bytes)[..]].concat();
        let (first, rest) = bytes.split_at(PIECE_BYTES);
        let expected = [
            Frame::Noise(b"Welcome to rtvm-worker 3\n".to_vec()),
            Frame::Piece(first.to_vec()),
            Frame::Piece(rest.to_vec()),
            Frame::Message { number: Some(3), json: b"7\n".to_vec() },
        ];
        assert!(read(&stream[..]).unwrap() == expected);
    }

    #[test]
    fn damage_and_excess_are_named() {
        let whole = String::from_utf8(sent(b"one\ntwo")).unwrap();
        for (stream, expected) in [
            (whole.replace("one\n", "one\r\n"), "checksum"),
            (whole.replace("two", "tw0"), "checksum"),
            (whole[..whole.find("two").unwrap()].to_owned(), "ends within"),
            (whole.replace("piece 7", "piece 99999999999"), "limit of 256 KiB"),
            (whole.replace("piece 7", "piece -7"), "no length"),
            (whole.replace("piece 7", "piece 0"), "no length"),
        ] {
            assert!(read(stream.as_bytes()).unwrap_err().contains(expected), "{expected}");
        }
        assert!(read(io::repeat(b'x')).unwrap_err().contains("limit of 16 MiB"));
        let mut nearly_full = Frames { input: whole.as_bytes(), tag: TAG, attached: ATTACHMENT_BYTES - 6 };
        assert!(nearly_full.read().unwrap_err().contains("limit of 16 GiB"));
    }
}
