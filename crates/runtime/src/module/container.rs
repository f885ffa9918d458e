//! The bytes of a module: a header, and sections that it locates and guards with a checksum.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::memory::{ALIGNMENT, MappedFile};
use crate::team::Team;

const MAGIC: &[u8; 8] = b"\x89RTVM\r\n\x1a";
/// What is left of the magic bytes when a transfer has converted line ends.
pub const SIGNATURE: &[u8] = MAGIC.split_at(5).0;
const VERSION: u64 = 1;

/// The header's fields are little-endian 64-bit numbers, at these offsets.
const VERSION_AT: usize = 8;
const CHECKSUM_AT: usize = 16;
const FILE_BYTES_AT: usize = 24;
const MANIFEST_BYTES_AT: usize = 32;
const GRAPH_BYTES_AT: usize = 40;
const HEADER_BYTES: usize = 48;

/// The limit for the manifest, and for the graph.
const MOST_TEXT_BYTES: u64 = 256 << 20;

/// The checksum is a hash of the hashes of pieces of this size, so that threads can share the work.
const PIECE: usize = 2 << 20;

/// Where the sections lie in the file.
pub struct Sections {
    pub manifest: Range<usize>,
    pub graph: Range<usize>,
    /// Each weight's offset counts from here.
    pub weights: usize,
}

/// The room that a weight takes in its section.
pub fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

pub fn write(file: &mut File, manifest: &[u8], graph: &str, weights: &[&[u8]], team: &Team) -> io::Result<()> {
    if manifest.len().max(graph.len()) as u64 > MOST_TEXT_BYTES {
        return Err(io::Error::other(format!(
            "its metadata or graph passes the limit of {} MiB",
            MOST_TEXT_BYTES >> 20
        )));
    }
    let texts = HEADER_BYTES + manifest.len() + graph.len();
    let total = padded(texts) + weights.iter().map(|weight| padded(weight.len())).sum::<usize>();
    let padding = |bytes: usize| &[0; ALIGNMENT][..padded(bytes) - bytes];

    let mut out = BufWriter::new(&*file);
    out.write_all(MAGIC)?;
    for field in [VERSION, 0, total as u64, manifest.len() as u64, graph.len() as u64] {
        out.write_all(&field.to_le_bytes())?;
    }
    let weights = weights.iter().flat_map(|&weight| [weight, padding(weight.len())]);
    [manifest, graph.as_bytes(), padding(texts)].into_iter().chain(weights).try_for_each(|part| out.write_all(part))?;
    out.flush()?;

    let written = MappedFile::new(file)?;
    let checksum = checksum(written.as_ref(), Some(&written), team);
    drop(written);
    out.seek(SeekFrom::Start(CHECKSUM_AT as u64))?;
    out.write_all(&checksum.to_le_bytes())?;
    out.flush()
}

/// Finds the sections, or says why `bytes` are not a whole module that this version can read.
pub fn read(bytes: &[u8], mapping: Option<&MappedFile>, team: &Team) -> Result<Sections, String> {
    if !bytes.starts_with(SIGNATURE) {
        return Err("this is not an rtvm module; make one with `rtvm compile`".to_owned());
    }
    let field = |at: usize| {
        let field = bytes.get(at..).and_then(<[u8]>::first_chunk);
        field.map(|&field| u64::from_le_bytes(field)).ok_or_else(|| damaged("it ends within its header"))
    };
    if field(0)?.to_le_bytes() != *MAGIC {
        return Err(damaged("its line ends were converted, as if it were text"));
    }
    match field(VERSION_AT)? {
        VERSION => {}
        0 => return Err(damaged("its format version is 0")),
        newer => {
            return Err(format!(
                "the module has format version {newer}, and this rtvm reads up to {VERSION}; upgrade rtvm"
            ));
        }
    }
    let expected = field(FILE_BYTES_AT)?;
    if expected != bytes.len() as u64 {
        return Err(damaged(&format!("it should be {expected} bytes long, but is {}", bytes.len())));
    }
    if field(MANIFEST_BYTES_AT)?.max(field(GRAPH_BYTES_AT)?) > MOST_TEXT_BYTES {
        return Err(damaged(&format!("its manifest or graph passes the limit of {} MiB", MOST_TEXT_BYTES >> 20)));
    }
    if field(CHECKSUM_AT)? != checksum(bytes, mapping, team) {
        return Err(damaged("its checksum does not match"));
    }
    let section = |start: usize, length_at: usize| {
        let end = usize::try_from(field(length_at)?).ok().and_then(|length| length.checked_add(start));
        end.filter(|&end| end <= bytes.len())
            .map(|end| start..end)
            .ok_or_else(|| damaged("a section ends past the file"))
    };
    let manifest = section(HEADER_BYTES, MANIFEST_BYTES_AT)?;
    let graph = section(manifest.end, GRAPH_BYTES_AT)?;
    Ok(Sections { manifest, weights: padded(graph.end), graph })
}

pub fn damaged(how: &str) -> String {
    format!("the module is damaged: {how}; copy or compile it again")
}

/// Covers all that follows the checksum itself. A mapped file never lies in memory whole.
fn checksum(bytes: &[u8], mapping: Option<&MappedFile>, team: &Team) -> u64 {
    let hash = |(index, piece): (usize, &[u8])| {
        let hash = xxh3_64(&piece[if index == 0 { FILE_BYTES_AT } else { 0 }..]);
        mapping.inspect(|mapping| mapping.release(piece));
        hash.to_le_bytes()
    };
    xxh3_64(team.map(bytes.chunks(PIECE).enumerate().collect(), hash).as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_module_is_written_that_is_too_large_to_read() {
        let manifest = vec![0; MOST_TEXT_BYTES as usize + 1];
        let error = write(&mut tempfile::tempfile().unwrap(), &manifest, "", &[], &Team::new(1)).unwrap_err();
        assert!(error.to_string().contains("limit of 256 MiB"));
    }
}
