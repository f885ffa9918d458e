//! A node's attributes. Reading one takes it, so any that is left was not understood.

use std::cell::RefCell;

use itertools::Itertools;
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::{AttributeProto, GraphProto, TensorProto};

use crate::error::{Refusal, Result, refusal, require};

pub(crate) struct Attributes(RefCell<Vec<AttributeProto>>);

impl Attributes {
    pub(crate) fn new(attributes: Vec<AttributeProto>) -> Self {
        Self(RefCell::new(attributes))
    }

    pub(crate) fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.take(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub(crate) fn int_or(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.int(name)?.unwrap_or(default))
    }

    pub(crate) fn required_int(&self, name: &str) -> Result<i64> {
        self.int(name)?.ok_or_else(|| missing(name))
    }

    pub(crate) fn flag_or(&self, name: &str, default: bool) -> Result<bool> {
        let value = self.int_or(name, default.into())?;
        require!(matches!(value, 0 | 1), "the attribute '{name}' must be 0 or 1, found {value}");
        Ok(value == 1)
    }

    /// Refuses any value of the attribute but its default.
    pub(crate) fn only(&self, name: &str, default: i64) -> Result<()> {
        let value = self.int_or(name, default)?;
        require!(value == default, "{name}={value} is not supported, only {name}={default}");
        Ok(())
    }

    pub(crate) fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.take(name, AttributeType::Ints)?.map(|attribute| attribute.ints))
    }

    /// A list of numbers that are not negative.
    pub(crate) fn sizes(&self, name: &str) -> Result<Option<Vec<usize>>> {
        let size = |value| usize::try_from(value).map_err(|_| refusal!("the attribute '{name}' holds {value}"));
        self.ints(name)?.map(|values| values.into_iter().map(size).collect()).transpose()
    }

    pub(crate) fn float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.take(name, AttributeType::Float)?.map(|attribute| attribute.f))
    }

    pub(crate) fn float_or(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default).into())
    }

    pub(crate) fn floats(&self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.take(name, AttributeType::Floats)?.map(|attribute| attribute.floats))
    }

    pub(crate) fn tensor(&self, name: &str) -> Result<Option<TensorProto>> {
        Ok(self.take(name, AttributeType::Tensor)?.and_then(|attribute| attribute.t))
    }

    pub(crate) fn graph(&self, name: &str) -> Result<GraphProto> {
        self.take(name, AttributeType::Graph)?.and_then(|attribute| attribute.g).ok_or_else(|| missing(name))
    }

    pub(crate) fn string(&self, name: &str) -> Result<Option<String>> {
        Ok(self.take(name, AttributeType::String)?.map(|attribute| String::from_utf8_lossy(&attribute.s).into()))
    }

    pub(crate) fn strings(&self, name: &str) -> Result<Option<Vec<String>>> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        Ok(self.take(name, AttributeType::Strings)?.map(|attribute| attribute.strings.iter().map(text).collect()))
    }

    /// A number of things, which is at least 1.
    pub(crate) fn count(&self, name: &str, default: Option<i64>) -> Result<i64> {
        let count = self.int(name)?.or(default).ok_or_else(|| missing(name))?;
        require!((1..1 << 30).contains(&count), "'{name}' is {count}");
        Ok(count)
    }

    /// The meaning of a string attribute. The first choice is the default.
    pub(crate) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(value) = self.string(name)? else { return Ok(choices[0].1) };
        let chosen = choices.iter().find(|(choice, _)| *choice == value).map(|&(_, meaning)| meaning);
        chosen.ok_or_else(|| {
            refusal!("{name}='{value}' is not supported, only {}", choices.iter().map(|(choice, _)| choice).join(", "))
        })
    }

    /// Drops attributes that cannot change the result, given the others.
    pub(crate) fn irrelevant(&self, names: &[&str]) {
        self.0.borrow_mut().retain(|attribute| !names.contains(&&*attribute.name));
    }

    pub(crate) fn check_all_read(&self) -> Result<()> {
        self.0.borrow().first().map_or(Ok(()), |left| Err(refusal!("the attribute '{}' is not supported", left.name)))
    }

    fn take(&self, name: &str, expected: AttributeType) -> Result<Option<AttributeProto>> {
        let mut attributes = self.0.borrow_mut();
        let Some(index) = attributes.iter().position(|attribute| attribute.name == name) else { return Ok(None) };
        let attribute = attributes.remove(index);
        let (expected, found) = (expected.as_str_name(), attribute.r#type().as_str_name());
        require!(found == expected, "the attribute '{name}' must be of type {expected}, found {found}");
        Ok(Some(attribute))
    }
}

pub(crate) fn missing(name: &str) -> Refusal {
    refusal!("the attribute '{name}' is missing")
}
