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

/// npyz trusts a header: it allocates the length that is claimed, takes exponential time over nested brackets, and lets
/// the shape's product overflow. So it sees only those that a plain array can have.
fn read_header(mut source: impl Read) -> Result<NpyHeader> {
    const DAMAGED: &str = "its header is damaged";
    let mut header = vec![0; 12];
    source.read_exact(&mut header).context(DAMAGED)?;
    // The text's length has two bytes in version 1, and four in later ones.
    let (text_at, length) = match header[6..] {
        [1, _, low, high, _, _] => (10, u16::from_le_bytes([low, high])),
        [_, _, low, high, 0, 0] => (12, u16::from_le_bytes([low, high])),
        _ => bail!(DAMAGED),
    };
    header.resize(header.len().max(text_at + usize::from(length)), 0);
    source.read_exact(&mut header[12..]).context(DAMAGED)?;

    let text = String::from_utf8_lossy(&header[text_at..]);
    ensure!(text.matches(['{', '[', '(']).count() <= 2, "it is no plain array of numbers, but has records or dates");
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u64>().ok());
    ensure!(numbers.try_fold(1, |product, number| number.max(1).checked_mul(product)).is_some(), "its size overflows");
    // The parser's own message draws the whole text, over several lines.
    NpyHeader::from_reader(&header[..]).ok().context(DAMAGED)
}

fn read_array(mut source: impl Read) -> Result<Tensor> {
    let header = read_header(&mut source)?;
    let unknown =
        || format!("its element type {} is not a number that models take, or a boolean", header.dtype().descr());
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

    fn npy(version: u8, text: &str) -> Vec<u8> {
        let length = (text.len() as u32 + 1).to_le_bytes();
        let length = &length[..if version == 1 { 2 } else { 4 }];
        [b"\x93NUMPY", &[version, 0][..], length, text.as_bytes(), b"\n", &[7]].concat()
    }

    #[test]
    fn each_version_of_header_is_read_and_a_wild_one_is_refused_at_once() {
        let plain = |shape| format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}");
        for version in 1..=3 {
            assert_eq!(read_array(&npy(version, &plain("(1,)"))[..]).unwrap(), Tensor::from_vec([1], vec![7u8]));
        }
        for (bytes, cause) in [
            (npy(1, &"[".repeat(60)), "no plain array"),
            (npy(1, &plain("(4294967296, 4294967296)")), "overflows"),
            (npy(2, &(plain("(1,)") + &" ".repeat(1 << 16))), "header is damaged"),
            (npy(1, ""), "header is damaged"),
        ] {
            assert!(read_array(&bytes[..]).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
