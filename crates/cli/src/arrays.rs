//! NumPy's `.npz` and `.npy` files, and ONNX's `.pb` test data.

use std::io::{self, BufRead, BufWriter, Cursor, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::zip::write::FileOptions;
use npyz::zip::{CompressionMethod, ZipArchive, ZipWriter};
use npyz::{Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use rtvm_ir::{DType, Tensor, Transpose};

use crate::files;

/// NumPy's kind and size of each element type that it has.
const TYPES: [(DType, &str); 12] = [
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::Bool, "b1"),
];

pub enum File {
    /// An `.npz`.
    Named(Vec<(String, Tensor)>),
    /// An `.npy` or a `.pb`.
    Lone(Tensor),
    /// A folder of `input_N.pb`, in their order. They need not be named.
    Numbered(Vec<(String, Tensor)>),
}

pub fn read(path: &Path) -> Result<File> {
    let file = if path.is_dir() { read_test_data(path).map(File::Numbered) } else { read_file(path) };
    file.with_context(|| path.display().to_string())
}

/// Its first bytes tell its kind, except that an ONNX tensor has only its name to go by.
fn read_file(path: &Path) -> Result<File> {
    let mut file = files::open(path)?;
    let start = file.fill_buf()?;
    if start.starts_with(b"\x93NUMPY") {
        return read_array(file).map(File::Lone);
    }
    let is_archive = start.starts_with(b"PK");
    if !is_archive && !path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("pb")) {
        ensure!(
            image::guess_format(start).is_err(),
            "it is a picture, not an array; `run --image` takes one, and --calibrate a folder of them"
        );
        bail!("expected an .npz or .npy file, as numpy.savez and numpy.save write, or an ONNX tensor named NAME.pb");
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).context("cannot read it")?;
    if is_archive { read_archive(&bytes).map(File::Named) } else { Ok(File::Lone(read_tensor(&bytes)?.1)) }
}

/// From memory, since an archive's table of contents is at its end, where a pipe cannot seek to.
fn read_archive(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context("it is a damaged or incomplete .npz file")?;
    let mut named = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        ensure!(!entry.name().ends_with("data.pkl"), "it is a PyTorch file; save its tensors with numpy.savez");
        if let Some(name) = npyz::npz::array_name_from_file_name(entry.name()).map(str::to_owned) {
            let array = read_array(entry).with_context(|| format!("array '{name}'"))?;
            named.push((name, array));
        }
    }
    Ok(named)
}

fn read_test_data(folder: &Path) -> Result<Vec<(String, Tensor)>> {
    let names = (0..).map(|index| format!("input_{index}.pb")).take_while(|name| folder.join(name).exists());
    let read = |name: String| files::read(&folder.join(&name)).and_then(|bytes| read_tensor(&bytes)).context(name);
    let tensors: Vec<_> = names.map(read).collect::<Result<_>>()?;
    ensure!(!tensors.is_empty(), "it is a folder with no input_0.pb; name an .npz, or one such as test_data_set_0");
    Ok(tensors)
}

fn read_tensor(bytes: &[u8]) -> Result<(String, Tensor)> {
    rtvm_onnx::import_tensor(bytes).context("expected one ONNX tensor")
}

fn read_array(mut source: impl Read) -> Result<Tensor> {
    let header = NpyHeader::from_reader(&mut source).context("its header is damaged")?;
    let unknown = || format!("its element type {} is not a number or a boolean", header.dtype().descr());
    let npyz::DType::Plain(element) = header.dtype() else { bail!(unknown()) };
    ensure!(
        element.type_char() != TypeChar::Object,
        "it holds pickled Python objects, such as a dict or ragged lists; write arrays of numbers with numpy.savez"
    );
    let code = format!("{}{}", element.type_char().to_str(), element.size_field());
    let &(dtype, _) = TYPES.iter().find(|(_, known)| *known == code).with_context(unknown)?;
    let mut shape: Vec<usize> = header.shape().iter().map(|&extent| extent as usize).collect();

    // The header alone never decides how much is allocated. The byte past the end has an archive check its sum.
    let size = header.shape().iter().fold(dtype.size() as u64, |size, &extent| size.saturating_mul(extent));
    let mut bytes = Vec::new();
    source.take(size.saturating_add(1)).read_to_end(&mut bytes).context("its data is damaged")?;
    ensure!(bytes.len() as u64 == size, "its data does not fit its header, which says {dtype}{shape:?}");
    if element.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::C {
        return Ok(Tensor::from_bytes(dtype, shape, &bytes)?);
    }
    shape.reverse();
    let reverse = Transpose { perm: (0..shape.len()).rev().collect() };
    Ok(rtvm_ops::evaluate(&reverse.into(), &[&Tensor::from_bytes(dtype, shape, &bytes)?])?.remove(0))
}

/// NumPy's name for an element type. It has no bf16, which is widened to fp32.
pub fn type_name(dtype: DType) -> String {
    format!("<{}", TYPES.iter().find(|(known, _)| *known == dtype).map_or("f4", |(_, code)| code))
}

/// Writes an `.npz`, whole or not at all.
pub fn write(path: &Path, arrays: &[(&str, &Tensor)]) -> Result<()> {
    files::write(path, |file| {
        let mut archive = ZipWriter::new(BufWriter::new(file));
        for &(name, array) in arrays {
            let array = if array.dtype() == DType::BF16 { rtvm_ops::cast(array, DType::F32) } else { array.clone() };
            let stored = FileOptions::default().compression_method(CompressionMethod::Stored);
            let entry = stored.large_file(array.bytes().len() >= 1 << 31);
            archive.start_file(npyz::npz::file_name_from_array_name(name), entry)?;
            let element = npyz::DType::Plain(type_name(array.dtype()).parse().map_err(io::Error::other)?);
            let shape: Vec<u64> = array.shape().iter().map(|&extent| extent as u64).collect();
            WriteOptions::new_header_only().dtype(element).shape(&shape).writer(&mut archive).write_header_only()?;
            archive.write_all(array.bytes())?;
        }
        archive.finish()?.flush()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_and_rank_comes_back_as_it_was_written() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        for (dtype, _) in TYPES {
            for shape in [&[][..], &[0, 2], &[3], &[2, 3, 1]] {
                let array = rtvm_ops::random(dtype, shape, 1);
                write(&path, &[("scope/x:0 é", &array)]).unwrap();
                let File::Named(named) = read(&path).unwrap() else { panic!("it is an archive") };
                assert_eq!(named, [("scope/x:0 é".to_owned(), array)]);
            }
        }
    }
}
