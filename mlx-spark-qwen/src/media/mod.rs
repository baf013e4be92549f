//! Preparing images and video for the vision tower.

mod resize;

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use mlx_spark_array::{Array, Result};
use mlx_spark_ops::{divide, subtract};
use serde_json::json;

use crate::config::{Config, VisionConfig};
use crate::error::invalid;
use crate::json::{Fields, read_optional_object};

const MAX_ASPECT_RATIO: usize = 200;
const SAMPLED_FRAMES_A_SECOND: f64 = 2.0;
const SAMPLED_FRAMES: std::ops::RangeInclusive<usize> = 4..=768;
const IMAGE_PAD: &str = "<|image_pad|>";
const VIDEO_PAD: &str = "<|video_pad|>";
const START: &str = "<|vision_start|>";
const END: &str = "<|vision_end|>";

/// An image, or one frame of a video.
#[derive(Clone, Debug)]
pub struct Frame {
    /// Rows of pixels.
    pub height: usize,
    /// Pixels in a row.
    pub width: usize,
    /// Red, green and blue bytes of each pixel, row by row.
    pub rgb: Vec<u8>,
}

/// The images and videos of a prompt, each kind in the order of its placeholders.
#[derive(Clone, Debug, Default)]
pub struct Media {
    /// From [`Processor::image`].
    pub images: Vec<Patches>,
    /// From [`Processor::video`].
    pub videos: Vec<Patches>,
}

impl Media {
    /// Whether there is neither an image nor a video.
    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.videos.is_empty()
    }

    /// Replaces the chat template's placeholders with as many pad tokens as each item needs.
    pub(crate) fn expand(&self, text: String) -> Result<String> {
        if self.is_empty() {
            return Ok(text);
        }
        let text =
            replace_each(text, IMAGE_PAD, &self.images, |image| IMAGE_PAD.repeat(image.tokens()))?;
        replace_each(text, &format!("{START}{VIDEO_PAD}{END}"), &self.videos, |video| {
            let pads = VIDEO_PAD.repeat(video.tokens() / video.times.len());
            video.times.iter().fold(String::new(), |mut text, seconds| {
                let _ = write!(text, "<{seconds:.1} seconds>{START}{pads}{END}");
                text
            })
        })
    }
}

fn replace_each(
    text: String,
    placeholder: &str,
    items: &[Patches],
    expand: impl Fn(&Patches) -> String,
) -> Result<String> {
    let pieces: Vec<&str> = text.split(placeholder).collect();
    if pieces.len() != items.len() + 1 {
        let (found, given) = (pieces.len() - 1, items.len());
        return Err(invalid(format!("the prompt has {found} of {placeholder}, for {given} given")));
    }
    let expansions = items.iter().map(expand).chain([String::new()]);
    Ok(pieces
        .iter()
        .zip(expansions)
        .map(|(piece, expansion)| format!("{piece}{expansion}"))
        .collect())
}

/// An image or a video, resized for the tower.
#[derive(Clone, Debug)]
pub struct Patches {
    /// `uint8` `[groups * frames in a patch, height, width, 3]`.
    pixels: Array,
    /// The time of each group of frames, in seconds.
    times: Vec<f64>,
    shape: VisionConfig,
    digest: u64,
}

impl Patches {
    /// The pad tokens that stand for it in a prompt.
    pub fn tokens(&self) -> usize {
        self.times.len() * self.token_grid().iter().product::<usize>()
    }

    pub(crate) fn patch_grid(&self) -> [usize; 2] {
        [1, 2].map(|axis| self.pixels.shape()[axis] / self.shape.patch_size)
    }

    pub(crate) fn token_grid(&self) -> [usize; 2] {
        self.patch_grid().map(|patches| patches / self.shape.merge_size)
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest
    }

    /// The row and column of each patch of a group, in the tower's order: the patches that merge
    /// into one token are neighbours.
    pub(crate) fn places(&self) -> Vec<[usize; 2]> {
        let ([rows, columns], merge) = (self.token_grid(), self.shape.merge_size);
        let place = |index: usize| {
            let (token, within) = (index / (merge * merge), index % (merge * merge));
            [token / columns * merge + within / merge, token % columns * merge + within % merge]
        };
        (0..rows * columns * merge * merge).map(place).collect()
    }

    /// `[groups, patches, values]`, from -1 to 1, ordered by frame, y, x and colour in a patch.
    pub(crate) fn values(&self) -> Result<Array> {
        let VisionConfig { patch_frames: frames, patch_size: side, merge_size: merge, .. } =
            self.shape;
        let (groups, [rows, columns]) = (self.times.len(), self.token_grid());
        let split =
            self.pixels.reshape(&[groups, frames, rows, merge, side, columns, merge, side * 3])?;
        let patches = split.transpose(&[0, 2, 5, 3, 6, 1, 4, 7])?;
        let patches =
            patches.reshape(&[groups, rows * columns * merge * merge, frames * side * side * 3])?;
        subtract(divide(patches, 127.5)?, 1.0)
    }
}

/// Resizes images and video as a checkpoint's preprocessor files say.
#[derive(Clone, Debug)]
pub struct Processor {
    shape: VisionConfig,
    /// The fewest and the most pixels in an image.
    image_area: [usize; 2],
    /// The same for all of a video's frames together.
    video_area: [usize; 2],
}

impl Processor {
    /// Reads the preprocessor files in `folder`. Without them, Qwen3.8-27B's limits apply.
    pub fn read(folder: &Path, config: &Config) -> Result<Self> {
        let shape =
            config.vision.ok_or_else(|| invalid("this model takes neither images nor video"))?;
        let area = |name: &str, [min, max]: [usize; 2]| {
            let file = folder.join(name);
            let json = read_optional_object(&file)?;
            let fields = Fields::new(&file, &json);
            for key in ["image_mean", "image_std"] {
                fields.require(key, json!([0.5, 0.5, 0.5]))?;
            }
            let Some(size) = fields.object("size")? else { return Ok([min, max]) };
            let max = size.size("longest_edge", 1 << 30)?;
            size.size("shortest_edge", max).map(|min| [min, max])
        };
        Ok(Self {
            shape,
            image_area: area("preprocessor_config.json", [65_536, 16_777_216])?,
            video_area: area("video_preprocessor_config.json", [4096, 25_165_824])?,
        })
    }

    /// Prepares an image.
    pub fn image(&self, image: &Frame) -> Result<Patches> {
        let size = self.fit([image.height, image.width], 1, self.image_area)?;
        self.patches(resized(image, size)?.repeat(self.shape.patch_frames), size, vec![0.0])
    }

    /// Which of a video's `count` frames to show the model: about two a second, evenly spaced.
    pub fn sample_frames(count: usize, frames_a_second: f64) -> Vec<usize> {
        let wanted = (count as f64 / frames_a_second * SAMPLED_FRAMES_A_SECOND) as usize;
        let taken = wanted.clamp(*SAMPLED_FRAMES.start(), *SAMPLED_FRAMES.end()).min(count);
        let step = count.saturating_sub(1) as f64 / taken.saturating_sub(1).max(1) as f64;
        (0..taken).map(|index| (index as f64 * step).round_ties_even() as usize).collect()
    }

    /// Prepares a video from the frames shown at `times`, in seconds. `frame` is called with each
    /// index in turn, so only one frame is held at its full size.
    pub fn video(
        &self,
        times: &[f64],
        mut frame: impl FnMut(usize) -> Result<Frame>,
    ) -> Result<Patches> {
        let group = self.shape.patch_frames;
        if times.len() < group {
            return Err(invalid(format!(
                "a video needs at least {group} frames; pass a single one as an image"
            )));
        }
        let (first, count) = (frame(0)?, times.len().next_multiple_of(group));
        let original = [first.height, first.width];
        let grow =
            (self.token_side() as f64 / first.height.min(first.width).max(1) as f64).max(1.0);
        let size =
            self.fit(original.map(|side| (side as f64 * grow) as usize), count, self.video_area)?;
        let mut pixels = resized(&first, size)?;
        let frame_bytes = pixels.len();
        for index in 1..times.len() {
            let frame = frame(index)?;
            if [frame.height, frame.width] != original {
                return Err(invalid("the frames of a video must all have one size"));
            }
            pixels.extend(resized(&frame, size)?);
        }
        for _ in times.len()..count {
            pixels.extend_from_within(pixels.len() - frame_bytes..);
        }
        let middles = times.chunks(group).map(|times| (times[0] + times[times.len() - 1]) / 2.0);
        self.patches(pixels, size, middles.collect())
    }

    fn token_side(&self) -> usize {
        self.shape.patch_size * self.shape.merge_size
    }

    /// The nearest size in whole tokens at which `frames` frames have an area within the limits.
    fn fit(&self, sides: [usize; 2], frames: usize, [min, max]: [usize; 2]) -> Result<[usize; 2]> {
        let [height, width] = sides;
        if height == 0
            || width == 0
            || height.max(width) > height.min(width).saturating_mul(MAX_ASPECT_RATIO)
        {
            return Err(invalid(format!(
                "cannot use {width} x {height} pixels: \
                 neither side may be 0, or over {MAX_ASPECT_RATIO} times the other"
            )));
        }
        let unit = self.token_side() as f64;
        let sides = sides.map(|side| side as f64);
        let volume = |[height, width]: [f64; 2]| frames as f64 * height * width;
        let mut fitted = sides.map(|side| (side / unit).round_ties_even() * unit);
        if volume(fitted) > max as f64 {
            let excess = (volume(sides) / max as f64).sqrt();
            fitted = sides.map(|side| (side / excess / unit).floor().max(1.0) * unit);
        } else if volume(fitted) < min as f64 {
            let shortfall = (min as f64 / volume(sides)).sqrt();
            fitted = sides.map(|side| (side * shortfall / unit).ceil() * unit);
        }
        Ok(fitted.map(|side| side as usize))
    }

    fn patches(
        &self,
        pixels: Vec<u8>,
        [height, width]: [usize; 2],
        times: Vec<f64>,
    ) -> Result<Patches> {
        let mut hasher = DefaultHasher::new();
        (height, width, &pixels).hash(&mut hasher);
        let frames = times.len() * self.shape.patch_frames;
        let pixels = Array::from_slice(&pixels, &[frames, height, width, 3])?;
        Ok(Patches { pixels, times, shape: self.shape, digest: hasher.finish() })
    }
}

fn resized(frame: &Frame, size: [usize; 2]) -> Result<Vec<u8>> {
    let Frame { height, width, rgb } = frame;
    if height.checked_mul(*width).and_then(|area| area.checked_mul(3)) != Some(rgb.len()) {
        return Err(invalid(format!("{} bytes are not {width} x {height} RGB pixels", rgb.len())));
    }
    Ok(if size == [*height, *width] {
        rgb.clone()
    } else {
        resize::resize(rgb, [*height, *width], size)
    })
}
