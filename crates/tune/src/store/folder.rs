//! The files of a store: recognising one, making one, and sealing and setting aside its index.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use crate::error::{Error, Result, file_error};

const VERSION: u32 = 1;
/// An empty file with the version in its name: it cannot be half written.
const MARKER: &str = "rtvm-store-v";
pub(super) const INDEX: &str = "sled";
const SEAL: &str = "sled.seal";

/// Whether there is a store at `path`. Nothing, or an empty folder, is no store; anything else is an error.
pub(super) fn exists(path: &Path) -> Result<bool> {
    let names = match fs::read_dir(path).and_then(|entries| entries.collect::<io::Result<Vec<_>>>()) {
        Ok(entries) => entries.into_iter().map(|entry| entry.file_name()).collect::<Vec<_>>(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => return Err(Error::NotAStore(path.to_owned())),
        Err(error) => return Err(file_error("read", path)(error)),
    };
    match names.iter().filter_map(|name| name.to_str()?.strip_prefix(MARKER)?.parse::<u32>().ok()).max() {
        Some(found) if found > VERSION => Err(Error::NewerStore { path: path.to_owned(), found, known: VERSION }),
        Some(_) => Ok(true),
        None if names.is_empty() => Ok(false),
        None => Err(Error::NotAStore(path.to_owned())),
    }
}

pub(super) fn create(path: &Path) -> Result<()> {
    let create = || {
        fs::create_dir_all(path)?;
        File::create(path.join(format!("{MARKER}{VERSION}")))?;
        File::open(path)?.sync_all()
    };
    create().map_err(file_error("create the store", path))
}

/// The state in which the last user of the index left it.
pub(super) enum Seal {
    Intact,
    /// It was not closed.
    Missing,
    /// Its files have changed since it was closed.
    Broken,
}

/// Notes the checksum of the closed index. sled may open damaged files without a word, and answer with less.
pub(super) fn seal(store: &Path) -> io::Result<()> {
    fs::write(store.join(SEAL), checksum(&store.join(INDEX))?)
}

/// Checks the seal and removes it, since opening the index changes its files.
pub(super) fn unseal(store: &Path) -> io::Result<Seal> {
    let (path, index) = (store.join(SEAL), store.join(INDEX));
    let expected = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Seal::Missing),
        expected => expected?,
    };
    fs::remove_file(path)?;
    // A seal that was not written whole is none.
    if !expected.ends_with(b"\n") || !index.exists() {
        return Ok(Seal::Missing);
    }
    Ok(if checksum(&index).is_ok_and(|found| found.as_bytes() == expected) { Seal::Intact } else { Seal::Broken })
}

fn checksum(folder: &Path) -> io::Result<String> {
    fn add(path: &Path, hasher: &mut Xxh3) -> io::Result<()> {
        if !path.is_dir() {
            let mut reader = io::BufReader::with_capacity(1 << 18, File::open(path)?);
            while let bytes @ [_, ..] = io::BufRead::fill_buf(&mut reader)? {
                hasher.update(bytes);
                let length = bytes.len();
                io::BufRead::consume(&mut reader, length);
            }
            return Ok(());
        }
        let mut paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        paths.iter().try_for_each(|path| add(path, hasher))
    }
    let mut hasher = Xxh3::new();
    add(folder, &mut hasher)?;
    Ok(format!("{:016x}\n", hasher.digest()))
}

/// Moves the index to a new name, which it returns.
pub(super) fn set_aside(store: &Path) -> Result<PathBuf> {
    let mut aside = PathBuf::new();
    for number in 1.. {
        aside = store.join(format!("{INDEX}.damaged-{number}"));
        if !aside.exists() {
            break;
        }
    }
    let index = store.join(INDEX);
    fs::rename(&index, &aside).map_err(file_error("set aside", &index))?;
    Ok(aside)
}
