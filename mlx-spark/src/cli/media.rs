//! Reading the files of `--image` and `--video`.

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult};
use mlx_spark_array::{Result, error};
use mlx_spark_qwen::{Checkpoint, Frame, Media, Part, Patches, Processor};
use serde_json::{Value, json};

use super::{Context, Outcome, fail};

/// The most pixels in an image or a frame. Qwen shrinks anything over a tenth of this.
const MAX_PIXELS: u64 = 160_000_000;
const FFMPEG_REMEDY: &str = "install ffmpeg, or give --video a folder of frames";

#[derive(clap::Args)]
pub struct MediaArgs {
    /// JPEG, PNG or WebP files to show the model before the prompt
    #[arg(long, num_args = 1.., value_name = "FILE")]
    image: Vec<PathBuf>,
    /// Videos to show it: files that ffmpeg reads, or folders of frames in the order of their names
    #[arg(long, num_args = 1.., value_name = "PATH")]
    video: Vec<PathBuf>,
    /// Frames a second in a folder of frames [default: 2]
    #[arg(long, requires = "video")]
    fps: Option<f64>,
}

impl MediaArgs {
    pub fn is_empty(&self) -> bool {
        self.image.is_empty() && self.video.is_empty()
    }

    /// The content of a message that shows the media and then says `text`.
    pub fn content(&self, text: String) -> Value {
        if self.is_empty() {
            return text.into();
        }
        let kinds = self.image.iter().map(|_| "image").chain(self.video.iter().map(|_| "video"));
        kinds
            .map(|kind| json!({"type": kind}))
            .chain([json!({"type": "text", "text": text})])
            .collect()
    }

    pub fn read(&self, checkpoint: &Checkpoint) -> Outcome<Media> {
        if self.is_empty() {
            return Ok(Media::default());
        }
        if !checkpoint.has(Part::Vision) {
            return fail(
                "this checkpoint has no vision tower, so it takes neither --image nor --video",
            );
        }
        let processor = Processor::read(checkpoint.folder(), checkpoint.config())?;
        let image = |file: &PathBuf| {
            Ok(processor.image(&read_image(file)?).map_err(|e| e.context(file.display()))?)
        };
        let video = |path: &PathBuf| {
            if path.is_dir() {
                read_frames(&processor, path, self.fps.unwrap_or(2.0))
            } else {
                read_video(&processor, path)
            }
        };
        Ok(Media {
            images: self.image.iter().map(image).collect::<Outcome<_>>()?,
            videos: self.video.iter().map(video).collect::<Outcome<_>>()?,
        })
    }
}

/// The image upright, in 8-bit RGB, with any transparency laid over white.
fn read_image(file: &Path) -> Result<Frame> {
    let decode = || -> ImageResult<_> {
        let mut decoder = ImageReader::open(file)?.with_guessed_format()?.into_decoder()?;
        let (width, height) = decoder.dimensions();
        if u64::from(width) * u64::from(height) > MAX_PIXELS {
            return Err(std::io::Error::other(too_large(width.into(), height.into())).into());
        }
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        Ok(image.into_rgba8())
    };
    let image = decode().map_err(|cause| {
        error!(Format, "image", "cannot read the image {}: {cause}", file.display())
    })?;
    let over_white = |pixel: &[u8]| {
        [0, 1, 2].map(|colour| {
            255 - ((u32::from(255 - pixel[colour]) * u32::from(pixel[3]) + 127) / 255) as u8
        })
    };
    let rgb = image.as_raw().chunks_exact(4).flat_map(over_white).collect();
    Ok(Frame { height: image.height() as usize, width: image.width() as usize, rgb })
}

fn too_large(width: u64, height: u64) -> String {
    format!(
        "{width} x {height} is over the limit of {} million pixels; scale it down",
        MAX_PIXELS / 1_000_000
    )
}

/// The frames to show out of `count`, and their times.
fn sample(count: usize, fps: f64) -> Outcome<(Vec<usize>, Vec<f64>)> {
    if !(1e-3..=1e4).contains(&fps) {
        return fail(format!("a video cannot have {fps} frames a second"));
    }
    let indices = Processor::sample_frames(count, fps);
    let times = indices.iter().map(|&index| index as f64 / fps).collect();
    Ok((indices, times))
}

fn read_frames(processor: &Processor, folder: &Path, fps: f64) -> Outcome<Patches> {
    let entries = folder.read_dir().context(folder.display())?.flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.filter(|file| image::ImageFormat::from_path(file).is_ok()).collect();
    // Shorter names first, so that frame2 comes before frame10.
    files.sort_by_key(|file| (file.as_os_str().len(), file.clone()));
    let (indices, times) = sample(files.len(), fps)?;
    let video = processor.video(&times, |frame| read_image(&files[indices[frame]]));
    Ok(video.map_err(|error| error.context(folder.display()))?)
}

/// `program`, set to read `file` and nothing but local files, whatever its name or contents say.
fn ffmpeg_tool(program: &str, file: &Path) -> Command {
    let mut input = std::ffi::OsString::from("file:");
    input.push(file);
    let mut command = Command::new(program);
    command
        .args(["-v", "error", "-protocol_whitelist", "file", "-i"])
        .arg(input)
        .stdin(Stdio::null());
    command
}

fn read_video(processor: &Processor, file: &Path) -> Outcome<Patches> {
    file.metadata().context(file.display())?;
    let wanted = "stream=width,height,avg_frame_rate,nb_read_packets:stream_side_data=rotation";
    let probe = ffmpeg_tool("ffprobe", file)
        .args(["-select_streams", "v:0", "-count_packets", "-of", "json", "-show_entries", wanted])
        .output()
        .context(format!("cannot run ffprobe; {FFMPEG_REMEDY}"))?;
    let Some(([height, width], count, fps)) =
        serde_json::from_slice(&probe.stdout).ok().and_then(|facts| stream_facts(&facts))
    else {
        let reason = String::from_utf8_lossy(&probe.stderr);
        return fail(format!(
            "{} holds no video that ffmpeg reads. {}",
            file.display(),
            reason.trim()
        ));
    };
    if height.saturating_mul(width) > MAX_PIXELS {
        return fail(format!("{}: {}", file.display(), too_large(width, height)));
    }

    let (indices, times) = sample(count, fps)?;
    let mut decoder = ffmpeg_tool("ffmpeg", file)
        .args([
            "-map",
            "0:v:0",
            "-fps_mode",
            "passthrough",
            "-f",
            "rawvideo",
            "-pix_fmt",
            "rgb24",
            "-",
        ])
        .stdout(Stdio::piped())
        .spawn()
        .context(format!("cannot run ffmpeg; {FFMPEG_REMEDY}"))?;
    let mut frames = BufReader::new(decoder.stdout.take().expect("stdout is piped"));
    let (height, width, mut decoded) = (height as usize, width as usize, 0);
    let video = processor.video(&times, |frame| {
        let mut rgb = vec![0; height * width * 3];
        while decoded <= indices[frame] {
            frames.read_exact(&mut rgb).map_err(|_| {
                error!(Format, "video", "it ends after {decoded} of {count} frames")
            })?;
            decoded += 1;
        }
        Ok(Frame { height, width, rgb })
    });
    let _ = decoder.kill().and_then(|()| decoder.wait());
    Ok(video.map_err(|error| error.context(file.display()))?)
}

/// The size of the frames as ffmpeg gives them, which is upright; their number; and their rate.
fn stream_facts(probe: &Value) -> Option<([u64; 2], usize, f64)> {
    let stream = &probe["streams"][0];
    let mut size = [stream["height"].as_u64()?, stream["width"].as_u64()?];
    let side_data = stream["side_data_list"].as_array().into_iter().flatten();
    if side_data
        .filter_map(|data| data["rotation"].as_i64())
        .any(|degrees| degrees.rem_euclid(180) == 90)
    {
        size.reverse();
    }
    let (frames, seconds) = stream["avg_frame_rate"].as_str()?.split_once('/')?;
    let fps = frames.parse::<f64>().ok()? / seconds.parse::<f64>().ok()?;
    Some((size, stream["nb_read_packets"].as_str()?.parse().ok()?, fps))
}
