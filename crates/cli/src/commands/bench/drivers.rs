//! The Python drivers of other engines, which travel inside the command. Each `drivers/NAME_peer.py` is a peer.

use std::path::Path;
use std::sync::LazyLock;
use std::{fs, io};

use include_dir::{Dir, include_dir};
use itertools::Itertools;

static FOLDER: Dir = include_dir!("$CARGO_MANIFEST_DIR/drivers");

/// Each peer's name and title. The title opens its file's docstring, and ends at the colon.
static PEERS: LazyLock<Vec<(String, &str)>> = LazyLock::new(|| {
    let peers = FOLDER.files().filter_map(|file| {
        let stem = file.path().to_str()?.strip_suffix("_peer.py")?;
        let heading = file.contents_utf8()?.lines().next().and_then(|line| line.trim_matches('"').split_once(':'));
        Some((stem.replace('_', "-"), heading.map_or(stem, |(title, _)| title)))
    });
    peers.sorted().collect()
});

/// What `--against` takes.
pub fn names() -> Vec<&'static str> {
    PEERS.iter().map(|(name, _)| name.as_str()).collect()
}

pub fn title(name: &str) -> &str {
    PEERS.iter().find(|(known, _)| known == name).map_or(name, |(_, title)| title)
}

pub fn unpack(folder: &Path) -> io::Result<()> {
    FOLDER.files().try_for_each(|file| fs::write(folder.join(file.path()), file.contents()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_peer_has_a_title_and_says_how_to_install_it() {
        assert_eq!(["ort", "ort-trt", "other"].map(title), ["ONNX Runtime", "ONNX Runtime with TensorRT", "other"]);
        for name in names() {
            let file = FOLDER.get_file(format!("{}_peer.py", name.replace('-', "_"))).unwrap();
            let text = file.contents_utf8().unwrap();
            assert!(text.starts_with(&format!("\"\"\"{}: ", title(name))), "{name}");
            assert!(text.contains("\nInstall: "), "{name}");
        }
    }
}
