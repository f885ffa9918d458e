//! The attributes that convolution and pooling share.

use rtvm_ir::{Dim, Window};

use crate::error::{Result, require};
use crate::site::Site;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Padding {
    /// As in the window's `pads`.
    Given,
    /// Whatever makes the extents follow from the stride alone. An odd unit goes after if `upper`.
    Same { upper: bool },
}

/// The node's strides, dilations and pads for `rank` spatial axes.
pub(super) fn declared(s: &Site, rank: usize) -> Result<(Window, Padding)> {
    let list = |name, len, default| {
        let list = s.attributes.sizes(name)?.filter(|list| !list.is_empty()).unwrap_or_else(|| vec![default; len]);
        require!(list.len() == len, "'{name}' must have {len} entries, found {list:?}");
        Ok(list)
    };
    let strides = list("strides", rank, 1)?;
    let dilations = list("dilations", rank, 1)?;
    let pads = list("pads", 2 * rank, 0)?;
    let automatic = s.attributes.choice(
        "auto_pad",
        &[
            ("NOTSET", None),
            ("VALID", Some(Padding::Given)),
            ("SAME_UPPER", Some(Padding::Same { upper: true })),
            ("SAME_LOWER", Some(Padding::Same { upper: false })),
        ],
    )?;
    require!(automatic.is_none() || pads.iter().all(|&pad| pad == 0), "'auto_pad' and 'pads' cannot both be given");
    let pads = (0..rank).map(|axis| [pads[axis].into(), pads[rank + axis].into()]).collect();
    Ok((Window { strides, dilations, pads }, automatic.unwrap_or(Padding::Given)))
}

impl Padding {
    /// `window`, padded for the spatial extents `input` and `kernel`.
    pub(super) fn resolve(self, window: Window, input: &[Dim], kernel: &[Dim]) -> Result<Window> {
        match self {
            Self::Given => Ok(window),
            Self::Same { upper } => Ok(window.with_same_padding(input, kernel, upper)?),
        }
    }
}
