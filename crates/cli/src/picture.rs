//! A picture as a classifier's input, and the classes in its output.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, Rgb, RgbImage};
use itertools::{Itertools, iproduct};
use rtvm_ir::{DType, Tensor};
use rtvm_runtime::{Model, Port};
use serde::de::DeserializeOwned;

use crate::inputs::Inputs;
use crate::table::Table;
use crate::{arrays, terminal};

const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];
const IMAGENET_CROP: f64 = 0.875;
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];
const CLASSES_SHOWN: usize = 5;

/// The picture, cropped, scaled and normalised as the model's metadata says, in every place of the batch.
pub fn as_input(model: &Model, file: &Path) -> Result<Inputs> {
    reader(model)?(file)
}

/// Each picture as the inputs of one run.
pub fn as_samples(model: &Model, files: &[PathBuf]) -> Result<Vec<Vec<Tensor>>> {
    let read = reader(model)?;
    files.iter().map(|file| Ok(read(file)?.tensors().to_vec())).collect()
}

fn reader(model: &Model) -> Result<impl Fn(&Path) -> Result<Inputs>> {
    let plan = model.plan()?;
    let Ok([Port { name, dtype, shape }]) = <[Port; 1]>::try_from(plan.inputs.clone()) else {
        bail!("--image needs a model with one input, and this has {}; use --inputs", plan.inputs.len());
    };
    let ([batch, channels, height, width], channels_first) = match shape[..] {
        [batch, channels @ (1 | 3), height @ (1..), width @ (1..)] => ([batch, channels, height, width], true),
        [batch, height @ (1..), width @ (1..), channels @ (1 | 3)] => ([batch, channels, height, width], false),
        _ => bail!("input '{name}' is {dtype}{shape:?}, but --image needs four axes and 1 or 3 channels; use --inputs"),
    };
    let crop = entry(model, "image_crop")?.unwrap_or(IMAGENET_CROP);
    ensure!(crop > 0.0 && crop <= 1.0, "the model's image_crop is {crop}; expected a share above 0 and up to 1");
    let (mean, std) = normalisation(model, dtype, channels)?;
    Ok(move |file: &Path| {
        let picture = decode(file).with_context(|| format!("{}: cannot read it as a JPEG or PNG", file.display()))?;
        let picture = fit(&picture, width.try_into()?, height.try_into()?, crop);

        let value = |channel: usize, y: usize, x: usize| {
            let colour = picture.get_pixel(x as u32, y as u32).0.map(f32::from);
            let level = if channels == 3 { colour[channel] } else { colour.iter().zip(LUMA).map(|(a, b)| a * b).sum() };
            if dtype.is_float() { (level / 255.0 - mean[channel]) / std[channel] } else { level.round() }
        };
        let values = if channels_first {
            iproduct!(0..channels, 0..height, 0..width).map(|(channel, y, x)| value(channel, y, x)).collect_vec()
        } else {
            iproduct!(0..height, 0..width, 0..channels).map(|(y, x, channel)| value(channel, y, x)).collect_vec()
        };
        Ok(Inputs::new([(name.clone(), rtvm_ops::cast(&Tensor::from_vec(shape.clone(), values.repeat(batch)), dtype))]))
    })
}

/// The mean and deviation of each channel, on a scale from 0 to 1.
fn normalisation(model: &Model, dtype: DType, channels: usize) -> Result<([f32; 3], [f32; 3])> {
    ensure!(dtype.is_float() || dtype == DType::U8, "--image needs an input of floats or u8, not {dtype}");
    if let Some(given) = entry(model, "image_mean")?.zip(entry(model, "image_std")?) {
        return Ok(given);
    }
    let (name, assumed) =
        if channels == 3 { ("ImageNet's", (IMAGENET_MEAN, IMAGENET_STD)) } else { ("0 and 1", ([0.0; 3], [1.0; 3])) };
    if dtype.is_float() {
        terminal::notice(format!("the model's metadata has no image_mean and image_std; assuming {name}"));
    }
    Ok(assumed)
}

fn entry<T: DeserializeOwned>(model: &Model, key: &str) -> Result<Option<T>> {
    let parsed = model.metadata().get(key).map(|text| serde_json::from_str(text)).transpose();
    parsed.with_context(|| format!("the model's metadata '{key}' is not the JSON expected"))
}

/// Upright, and laid on white where it is transparent.
fn decode(file: &Path) -> Result<RgbImage> {
    let mut decoder = ImageReader::new(arrays::open(file)?).with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let picture = picture.into_rgba8();
    Ok(RgbImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [colour @ .., alpha] = picture.get_pixel(x, y).0.map(u32::from);
        Rgb(colour.map(|level| ((level * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    }))
}

/// Of the largest centred window with the proportions asked for, the share `crop`, scaled to that size.
fn fit(picture: &RgbImage, width: u32, height: u32, crop: f64) -> RgbImage {
    let ratio = |own: u32, wanted: u32| f64::from(own) / f64::from(wanted);
    let scale = crop * ratio(picture.width(), width).min(ratio(picture.height(), height));
    let [kept_width, kept_height] = [width, height].map(|side| ((f64::from(side) * scale).round() as u32).max(1));
    let (left, top) = ((picture.width() - kept_width) / 2, (picture.height() - kept_height) / 2);
    let window = imageops::crop_imm(picture, left, top, kept_width, kept_height);
    imageops::resize(&*window, width, height, FilterType::CatmullRom)
}

/// The likeliest classes of the batch's first picture, or `None` if `output` is not a score for each class.
pub fn top_classes(model: &Model, output: &Tensor) -> Result<Option<Table>> {
    let per_picture = if output.rank() > 1 { &output.shape()[1..] } else { output.shape() };
    let Ok(&classes) = per_picture.iter().filter(|&&extent| extent != 1).exactly_one() else { return Ok(None) };
    let scores = output.to_f64_vec().into_iter().take(classes).collect_vec();
    let labels: Vec<String> = entry(model, "labels")?.unwrap_or_default();
    if labels.len() != classes {
        terminal::notice(format!("the model's metadata has no labels for its {classes} classes"));
    }
    let mut table = Table::new(&[">probability", ">class", "label"]);
    let ranked = probabilities(scores).into_iter().enumerate().sorted_by(|a, b| b.1.total_cmp(&a.1));
    for (class, probability) in ranked.take(CLASSES_SHOWN) {
        let label = labels.get(class).filter(|_| labels.len() == classes).cloned().unwrap_or_default();
        table.row([format!("{:.1}%", 100.0 * probability), class.to_string(), label]);
    }
    Ok(Some(table))
}

/// The softmax of the scores, unless the model has already taken it.
fn probabilities(scores: Vec<f64>) -> Vec<f64> {
    if scores.iter().all(|&score| score >= 0.0) && (scores.iter().sum::<f64>() - 1.0).abs() < 1e-2 {
        return scores;
    }
    let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let weights = scores.iter().map(|score| (score - largest).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| weight / total).collect()
}
