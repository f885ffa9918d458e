//! Files that are often given in place of a model or its data. Each description says what to do.

/// What a download that starts with `head` is, if it is not the file that was wanted.
pub fn failed_download(head: &[u8]) -> Option<&'static str> {
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
    Some(match text {
        _ if head.is_empty() => "the file is empty; download or export it again",
        _ if text.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; fetch the real file with `git lfs pull`"
        }
        [b'<', b'!' | b'?' | b'a'..=b'z' | b'A'..=b'Z', rest @ ..] if rest.iter().take(32).all(u8::is_ascii) => {
            "it is an HTML or XML page; download the raw file, not the page that shows it"
        }
        _ => return None,
    })
}

/// What a file that starts with `head` is, if it is not an ONNX model.
pub(crate) fn other_format(head: &[u8]) -> Option<&'static str> {
    const PYTORCH: &str = "it is a PyTorch checkpoint; export the network with torch.onnx.export";
    let head = &head[..head.len().min(256)];
    let at = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    Some(match head {
        _ if let Some(description) = failed_download(head) => description,
        _ if at(0, b"PK\x03\x04") && head.windows(8).any(|name| name == b"data.pkl") => PYTORCH,
        _ if at(0, b"PK\x03\x04") => "it is a zip archive; unpack it, or export the network in it to ONNX",
        _ if at(0, b"\x1f\x8b") => "it is a gzip archive; unpack it first",
        _ if at(0, b"\x89RTVM") => {
            "it is a compiled module, which must be a file, not a pipe, and cannot stand for its ONNX file"
        }
        [0x80, 2..=5, ..] => PYTORCH,
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "it is a safetensors file, with weights and no graph; export the network to ONNX"
        }
        _ if at(4, b"TFL3") => "it is a TensorFlow Lite model; convert it with tf2onnx",
        _ if at(4, b"ORTM") => "it is in ONNX Runtime's own format; use the .onnx file that it was made from",
        // Every writer starts with the IR version, which is field 1.
        [0x08, ..] => return None,
        _ => "its first bytes are not those of one",
    })
}
