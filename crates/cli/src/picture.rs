//! A JPEG or PNG file as a model's input.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};
use itertools::{Itertools, iproduct};
use rtvm_ir::{DType, Tensor};
use rtvm_runtime::{Model, Port};
use serde::de::DeserializeOwned;

use crate::inputs::Inputs;
use crate::{files, terminal};

const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];
const IMAGENET_CROP: f64 = 0.875;
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

/// How a model wants its pictures, by its input's type and its metadata.
pub struct Preparation {
    input: Port,
    batch: usize,
    channels: usize,
    height: usize,
    width: usize,
    channels_first: bool,
    crop: f64,
    /// The mean and deviation of each channel, on a scale from 0 to 1. Bytes are taken as they are.
    normalisation: Option<(Vec<f32>, Vec<f32>)>,
}

impl Preparation {
    pub fn of(model: &Model) -> Result<Self> {
        const INSTEAD: &str = "use arrays in an .npz";
        let plan = model.plan()?;
        let [input @ Port { name, dtype, shape }] = &plan.inputs[..] else {
            bail!("a picture is one input, and the model has {}; {INSTEAD}", plan.inputs.len());
        };
        let ([batch, channels, height, width], channels_first) = match shape[..] {
            [batch, channels @ (1 | 3), height @ (1..), width @ (1..)] => ([batch, channels, height, width], true),
            [batch, height @ (1..), width @ (1..), channels @ (1 | 3)] => ([batch, channels, height, width], false),
            _ => {
                bail!("input '{name}' is {dtype}{shape:?}, but a picture has four axes and 1 or 3 channels; {INSTEAD}")
            }
        };
        ensure!(
            dtype.is_float() || *dtype == DType::U8,
            "input '{name}' is of {dtype}, but a picture is floats or u8; {INSTEAD}"
        );
        let crop = metadata(model, "image_crop")?.unwrap_or(IMAGENET_CROP);
        ensure!(crop > 0.0 && crop <= 1.0, "the model's image_crop is {crop}; expected a share above 0 and up to 1");
        let normalisation = dtype.is_float().then(|| normalisation(model, channels)).transpose()?;
        Ok(Self { input: input.clone(), batch, channels, height, width, channels_first, crop, normalisation })
    }

    /// The picture, cropped, scaled and normalised, in every place of the batch.
    pub fn apply(&self, file: &Path) -> Result<Inputs> {
        let &Self { channels, height, width, .. } = self;
        let picture = decode(file).with_context(|| file.display().to_string())?;
        let picture = fit(&picture, width.try_into()?, height.try_into()?, self.crop);
        let value = |channel: usize, y: usize, x: usize| self.value(*picture.get_pixel(x as u32, y as u32), channel);
        let values = if self.channels_first {
            iproduct!(0..channels, 0..height, 0..width).map(|(channel, y, x)| value(channel, y, x)).collect_vec()
        } else {
            iproduct!(0..height, 0..width, 0..channels).map(|(y, x, channel)| value(channel, y, x)).collect_vec()
        };
        let floats = Tensor::from_vec(self.input.shape.clone(), values.repeat(self.batch));
        Ok(Inputs::new([(self.input.name.clone(), rtvm_ops::cast(&floats, self.input.dtype))]))
    }

    fn value(&self, Rgb(colour): Rgb<u8>, channel: usize) -> f32 {
        let colour = colour.map(f32::from);
        let grey = || colour.iter().zip(LUMA).map(|(level, weight)| level * weight).sum();
        let level = if self.channels == 3 { colour[channel] } else { grey() };
        match &self.normalisation {
            Some((mean, deviation)) => (level / 255.0 - mean[channel]) / deviation[channel],
            None => level.round(),
        }
    }
}

fn normalisation(model: &Model, channels: usize) -> Result<(Vec<f32>, Vec<f32>)> {
    match (metadata::<Vec<f32>>(model, "image_mean")?, metadata::<Vec<f32>>(model, "image_std")?) {
        (Some(mean), Some(deviation)) => {
            ensure!(
                mean.len() == channels && deviation.len() == channels && !deviation.contains(&0.0),
                "the model's image_mean is {mean:?} and its image_std {deviation:?}; expected {} in each, and no \
                 deviation of 0",
                terminal::count(channels, "number")
            );
            Ok((mean, deviation))
        }
        (None, None) => {
            let (name, mean, deviation) = match channels {
                3 => ("ImageNet's", IMAGENET_MEAN.to_vec(), IMAGENET_STD.to_vec()),
                _ => ("0 and 1", vec![0.0], vec![1.0]),
            };
            terminal::notice(format!("the model's metadata has no image_mean and image_std; assuming {name}"));
            Ok((mean, deviation))
        }
        _ => bail!("the model's metadata has only one of image_mean and image_std; give it both, or neither"),
    }
}

/// An entry of the model's metadata, which holds JSON.
pub fn metadata<T: DeserializeOwned>(model: &Model, key: &str) -> Result<Option<T>> {
    let parsed = model.metadata().get(key).map(|text| serde_json::from_str(text)).transpose();
    parsed.with_context(|| format!("the model's metadata '{key}' is not the JSON expected"))
}

/// Upright, and laid on white where it is transparent.
fn decode(file: &Path) -> Result<RgbImage> {
    let bytes = files::read(file)?;
    let format = match image::guess_format(&bytes) {
        Ok(ImageFormat::Jpeg) if is_cut_short(&bytes) => bail!("this JPEG is cut short; download or copy it again"),
        Ok(format @ (ImageFormat::Jpeg | ImageFormat::Png)) => format,
        Ok(other) => bail!("its format is {other:?}; convert it to JPEG or PNG"),
        Err(_) => bail!("expected a JPEG or PNG, and its first bytes are those of neither"),
    };
    let picture = upright(ImageReader::with_format(Cursor::new(&bytes[..]), format)).context("cannot decode it")?;
    let picture = picture.into_rgba8();
    Ok(RgbImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [colour @ .., alpha] = picture.get_pixel(x, y).0.map(u32::from);
        Rgb(colour.map(|level| ((level * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    }))
}

fn upright(reader: ImageReader<Cursor<&[u8]>>) -> image::ImageResult<DynamicImage> {
    let mut decoder = reader.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// The decoder makes up whatever a JPEG lacks, and does not say so.
fn is_cut_short(jpeg: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    // The segments before the scan are skipped by their lengths, since one may hold a thumbnail with an end of its own.
    let mut rest = &jpeg[2..];
    while let [0xff, marker, high, low, ..] = *rest
        && !matches!(marker, START_OF_SCAN | 0xff)
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|pair| pair == END_OF_IMAGE)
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
