//! The arrays that go into a model and come out of it.

use std::fmt;

use crate::{Error, Result};

macro_rules! dtypes {
    ($($(#[$doc:meta])* $name:ident $(= $rust:ty)?,)+) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $(#[doc = concat!("[`", stringify!($rust), "`].")])? $name,)+
        }

        impl DType {
            pub(crate) fn of(dtype: rtvm_ir::DType) -> Self {
                match dtype {
                    $(rtvm_ir::DType::$name => Self::$name,)+
                }
            }

            fn inner(self) -> rtvm_ir::DType {
                match self {
                    $(Self::$name => rtvm_ir::DType::$name,)+
                }
            }
        }

        $($(
            impl Element for $rust {}

            impl sealed::Sealed for $rust {
                const DTYPE: DType = DType::$name;

                fn wrap(shape: Vec<usize>, elements: Vec<Self>) -> Tensor {
                    Tensor(rtvm_ir::Tensor::from_vec(shape, elements))
                }

                fn view(tensor: &Tensor) -> &[Self] {
                    tensor.0.as_slice()
                }
            }
        )?)+
    };
}

dtypes! {
    /// IEEE half precision. Use [`Tensor::from_bytes`] and [`Tensor::bytes`].
    F16,
    /// The upper half of an `f32`. Use [`Tensor::from_bytes`] and [`Tensor::bytes`].
    BF16,
    F32 = f32,
    F64 = f64,
    I8 = i8,
    I16 = i16,
    I32 = i32,
    I64 = i64,
    U8 = u8,
    U16 = u16,
    U32 = u32,
    U64 = u64,
    Bool = bool,
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner().fmt(f)
    }
}

/// A Rust type that a tensor can hold. It cannot be implemented outside this crate.
pub trait Element: sealed::Sealed {}

mod sealed {
    use super::{DType, Tensor};

    pub trait Sealed: Sized {
        const DTYPE: DType;

        fn wrap(shape: Vec<usize>, elements: Vec<Self>) -> Tensor;

        fn view(tensor: &Tensor) -> &[Self];
    }
}

/// An array in row-major order. Cloning shares its elements.
///
/// ```
/// let tensor = rtvm::Tensor::new([2, 2], vec![1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(tensor.as_slice::<f32>()?[2], 3.0);
/// assert!(tensor.as_slice::<i64>().is_err());
/// assert!(rtvm::Tensor::new([2, 2], vec![1.0f32]).is_err());
/// # Ok::<(), rtvm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor(pub(crate) rtvm_ir::Tensor);

impl Tensor {
    /// Takes `elements` without copying them. Fails unless they fill `shape`.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, elements: Vec<T>) -> Result<Self> {
        let shape = shape.into();
        let bytes = shape.iter().try_fold(size_of::<T>(), |bytes, &extent| bytes.checked_mul(extent));
        if bytes != Some(size_of_val(elements.as_slice())) {
            return Err(Error::new(format!("{} elements do not fill the shape {shape:?}", elements.len())));
        }
        Ok(T::wrap(shape, elements))
    }

    /// Copies little-endian elements. Fails unless they fill `shape`.
    pub fn from_bytes(dtype: DType, shape: impl Into<Vec<usize>>, bytes: &[u8]) -> Result<Self> {
        rtvm_ir::Tensor::from_bytes(dtype.inner(), shape, bytes).map(Self).map_err(Error::new)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::of(self.0.dtype())
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The elements. Fails unless they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if self.dtype() != T::DTYPE {
            return Err(Error::new(format!("the tensor holds {}, not {}", self.dtype(), T::DTYPE)));
        }
        Ok(T::view(self))
    }

    /// The elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// Named inputs, as the runtime takes them.
pub(crate) fn unwrapped<'a>(inputs: &[(&'a str, &'a Tensor)]) -> Vec<(&'a str, &'a rtvm_ir::Tensor)> {
    inputs.iter().map(|&(name, tensor)| (name, &tensor.0)).collect()
}
