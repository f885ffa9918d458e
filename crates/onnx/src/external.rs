//! Weights in files beside the model. The files are mapped, so a weight takes memory only while it is read.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rtvm_ir::SharedBytes;
use tract_onnx::pb::TensorProto;

use crate::error::{Result, refusal, require};
use crate::mistaken::failed_download;

pub(crate) struct Files {
    model: Option<PathBuf>,
    mapped: RefCell<HashMap<String, SharedBytes>>,
}

impl Files {
    pub(crate) fn beside(model: Option<&Path>) -> Self {
        Self { model: model.map(Path::to_owned), mapped: RefCell::default() }
    }

    /// The file that holds the `len` bytes of a tensor, and their offset in it.
    pub(crate) fn locate(&self, proto: &TensorProto, len: usize) -> Result<(SharedBytes, usize)> {
        let entry = |key: &str| proto.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key: &str| {
            let parse = |text: &str| text.parse().map_err(|_| refusal!("its external {key} '{text}' is no number"));
            entry(key).map(parse).transpose()
        };
        let location = entry("location").ok_or_else(|| refusal!("its data is external, but no file is named"))?;
        let (offset, stated): (usize, usize) = (number("offset")?.unwrap_or(0), number("length")?.unwrap_or(len));
        require!(stated == len, "it takes {len} bytes, but its external length is {stated}");
        let memory = self.map(location)?;
        let (needed, found) = (offset.saturating_add(len), (*memory).as_ref().len());
        if let Some(description) = failed_download((*memory).as_ref()).filter(|_| needed > 0 && is_text(&memory)) {
            return Err(refusal!("its data should be in '{location}', but {description}"));
        }
        require!(needed <= found, "'{location}' is cut short: it needs at least {needed} bytes and has {found}");
        Ok((memory, offset))
    }

    #[allow(unsafe_code)]
    fn map(&self, location: &str) -> Result<SharedBytes> {
        if let Some(memory) = self.mapped.borrow().get(location) {
            return Ok(memory.clone());
        }
        let model = self.model.as_ref();
        let model =
            model.ok_or_else(|| refusal!("its data is in the file '{location}'; load the model by its path"))?;
        let unreadable =
            |error| refusal!("cannot read its data from '{location}': {error}; keep that file beside the model");
        let file = open_beside(model, Path::new(location))
            .map_err(unreadable)?
            .ok_or_else(|| refusal!("its data is in '{location}', which is not a file inside the model's folder"))?;
        // SAFETY: the contents change only if someone writes to the file in place, which the manual forbids.
        let memory: SharedBytes = Arc::new(unsafe { memmap2::Mmap::map(&file) }.map_err(unreadable)?);
        self.mapped.borrow_mut().insert(location.to_owned(), memory.clone());
        Ok(memory)
    }
}

/// Weights may start with any few bytes, but not with so many that are text.
fn is_text(memory: &SharedBytes) -> bool {
    (**memory).as_ref().iter().take(128).all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
}

/// `None` if `location` leads out of the model's folder: a model must not read any file that it likes.
fn open_beside(model: &Path, location: &Path) -> std::io::Result<Option<File>> {
    if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(None);
    }
    let folder = std::path::absolute(model)?.with_file_name("").canonicalize()?;
    let data = folder.join(location).canonicalize()?;
    // A model hub's cache links both the model and its data into one other folder.
    let inside = data.starts_with(&folder) || data.parent() == model.canonicalize()?.parent();
    (inside && data.is_file()).then(|| File::open(data)).transpose()
}
