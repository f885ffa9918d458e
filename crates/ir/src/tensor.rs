//! Tensors with data.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::error::ensure;
use crate::{DType, Element, Error, Result, TensorType, with_element};

/// Memory that tensors can be windows on, such as a mapped file.
pub type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Row-major data. Cloning shares the bytes. Equality compares bits.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    memory: Arc<dyn Memory>,
}

/// The bytes of a tensor and of its clones.
trait Memory: Send + Sync {
    fn bytes(&self) -> &[u8];

    /// `None` if they are someone else's.
    fn bytes_mut(&mut self) -> Option<&mut [u8]>;

    /// Where [`Tensor::largest_finite`] is remembered until the bytes change.
    fn largest(&self) -> &OnceLock<f32>;
}

struct Owned<T> {
    elements: Vec<T>,
    largest: OnceLock<f32>,
}

impl<T: bytemuck::Pod + Send + Sync> Memory for Owned<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.elements)
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.largest.take();
        Some(bytemuck::cast_slice_mut(&mut self.elements))
    }

    fn largest(&self) -> &OnceLock<f32> {
        &self.largest
    }
}

struct Borrowed {
    all: SharedBytes,
    window: Range<usize>,
    largest: OnceLock<f32>,
}

impl Memory for Borrowed {
    fn bytes(&self) -> &[u8] {
        &(*self.all).as_ref()[self.window.clone()]
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        None
    }

    fn largest(&self) -> &OnceLock<f32> {
        &self.largest
    }
}

fn owned<T: bytemuck::Pod + Send + Sync>(elements: Vec<T>) -> Arc<dyn Memory> {
    Arc::new(Owned { elements, largest: OnceLock::new() })
}

/// An aligned copy of elements of `size` bytes.
fn copied(bytes: &[u8], size: usize) -> Arc<dyn Memory> {
    match size {
        1 => owned(bytes.to_vec()),
        2 => owned(bytemuck::pod_collect_to_vec::<u8, u16>(bytes)),
        4 => owned(bytemuck::pod_collect_to_vec::<u8, u32>(bytes)),
        _ => owned(bytemuck::pod_collect_to_vec::<u8, u64>(bytes)),
    }
}

impl Tensor {
    /// # Panics
    /// If `data` does not fill `shape`.
    pub fn from_vec<T: Element>(shape: impl Into<Vec<usize>>, data: Vec<T>) -> Self {
        let shape = shape.into();
        assert_eq!(byte_count(T::DTYPE, &shape), Ok(size_of_val(&*data)), "the data must fill the shape {shape:?}");
        Self { dtype: T::DTYPE, shape, memory: owned(T::into_bits(data)) }
    }

    pub fn zeros(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        let shape = shape.into();
        let len = shape.iter().product();
        with_element!(dtype, T => Self::from_vec(shape, vec![T::default(); len]))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_vec([], vec![value])
    }

    /// Copies little-endian bytes of any alignment. Any byte but 0 is a true `Bool`.
    pub fn from_bytes(dtype: DType, shape: impl Into<Vec<usize>>, bytes: &[u8]) -> Result<Self> {
        let shape = shape.into();
        let expected = byte_count(dtype, &shape)?;
        ensure!(bytes.len() == expected, "{dtype}{shape:?} takes {expected} bytes, but {} are given", bytes.len());
        if dtype == DType::Bool {
            return Ok(Self::from_vec(shape, bytes.iter().map(|&byte| byte != 0).collect()));
        }
        Ok(Self { dtype, shape, memory: copied(bytes, dtype.size()) })
    }

    /// A window on `memory` that starts at `offset`. It copies only data that is misaligned or `Bool`.
    pub fn from_shared(dtype: DType, shape: impl Into<Vec<usize>>, memory: SharedBytes, offset: usize) -> Result<Self> {
        let shape = shape.into();
        let window = offset..offset.saturating_add(byte_count(dtype, &shape)?);
        let all = (*memory).as_ref();
        ensure!(window.end <= all.len(), "{dtype}{shape:?} at byte {offset} ends past the {} bytes of data", all.len());
        let bytes = &all[window.clone()];
        if dtype == DType::Bool || !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            return Self::from_bytes(dtype, shape, bytes);
        }
        Ok(Self { dtype, shape, memory: Arc::new(Borrowed { all: memory, window, largest: OnceLock::new() }) })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape.iter().copied())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes().len() / self.dtype.size()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes().is_empty()
    }

    pub fn bytes(&self) -> &[u8] {
        self.memory.bytes()
    }

    /// The bytes to write to, copied first if anything shares them. A `Bool` must be left 0 or 1.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if Arc::get_mut(&mut self.memory).and_then(|memory| memory.bytes_mut()).is_none() {
            self.memory = copied(self.bytes(), self.dtype.size());
        }
        Arc::get_mut(&mut self.memory).and_then(|memory| memory.bytes_mut()).expect("nothing shares the bytes")
    }

    /// # Panics
    /// If `T` is not the tensor's element type.
    pub fn as_slice<T: Element>(&self) -> &[T] {
        assert_eq!(self.dtype, T::DTYPE, "a tensor is read as its own element type");
        T::from_bytes(self.bytes())
    }

    /// The same bytes under another shape.
    ///
    /// # Panics
    /// If the number of elements differs.
    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Self {
        let shape = shape.into();
        assert_eq!(byte_count(self.dtype, &shape), Ok(self.bytes().len()), "{:?} reshaped to {shape:?}", self.shape);
        Self { shape, ..self.clone() }
    }

    /// Every element as the nearest `f64`.
    pub fn to_f64_vec(&self) -> Vec<f64> {
        with_element!(self.dtype, T => self.as_slice::<T>().iter().map(|x| x.widen()).collect())
    }

    /// The largest magnitude that is finite, or zero. Weights are asked at each new shape, so a tensor and its clones
    /// are read only once for it.
    pub fn largest_finite(&self) -> f32 {
        *self.memory.largest().get_or_init(|| match self.dtype {
            // Magnitudes order like their bits, and a maximum of integers is vectorised.
            DType::F32 => {
                let bits = self.as_slice::<f32>().iter().map(|x| x.abs().to_bits().cast_signed());
                let finite = bits.map(|bits| if bits < f32::INFINITY.to_bits().cast_signed() { bits } else { 0 });
                f32::from_bits(finite.fold(0, i32::max).cast_unsigned())
            }
            DType::I8 => self.as_slice::<i8>().iter().fold(0, |most, x| x.unsigned_abs().max(most)).into(),
            dtype => with_element!(dtype, T => {
                let magnitudes = self.as_slice::<T>().iter().map(|x| x.widen().abs());
                magnitudes.filter(|x| x.is_finite()).fold(0.0, f64::max) as f32
            }),
        })
    }

    /// The elements of an `I32` or `I64` tensor, the types that hold indices and shapes.
    pub fn to_indices(&self) -> Option<Vec<i64>> {
        match self.dtype {
            DType::I64 => Some(self.as_slice().to_vec()),
            DType::I32 => Some(self.as_slice::<i32>().iter().map(|&x| x.into()).collect()),
            _ => None,
        }
    }
}

fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent));
    bytes.ok_or_else(|| Error::Invalid(format!("{dtype}{shape:?} is too large to address")))
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.bytes(), other.bytes());
        self.dtype == other.dtype && self.shape == other.shape && (std::ptr::eq(ours, theirs) || ours == theirs)
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape, self.bytes()).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        write!(f, "{} ", self.ty())?;
        with_element!(self.dtype, T => write!(f, "{:?}", &self.as_slice::<T>()[..self.len().min(SHOWN)]))?;
        f.write_str(if self.len() > SHOWN { "..." } else { "" })
    }
}
