//! Image and video files as people have them.

use std::fs;
use std::path::Path;
use std::process::Command;

use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageEncoder, Luma, Rgba, RgbaImage, imageops};
use serde_json::Value;

use crate::command::{Run, run};
use crate::fixture::Fixture;

fn fixture() -> Fixture {
    Fixture::new("qwen3_5-0").with_tokenizer()
}

fn ask(fixture: &Fixture, flag: &str, file: &Path) -> Run {
    run(&format!("generate --json -m 1 -p ? --model {{}} {flag} {{}}"), &[&fixture.path(), &file])
}

/// Equal only if the model saw the same pixels.
fn impression(run: Run) -> (Value, Value) {
    let mut reply = run.json();
    (reply["prompt_tokens"].take(), reply["logprobs"].take())
}

/// Grey, with a white corner, and not square.
fn picture(shade: u32) -> RgbaImage {
    RgbaImage::from_fn(96, 64, |x, y| {
        let level = if x < 20 && y < 20 { 255 } else { (x * 2 + y * shade) as u8 };
        Rgba([level, level, level, 255])
    })
}

#[test]
fn every_way_of_saving_a_picture_shows_the_same_one() {
    let fixture = fixture();
    let at = |name: &str| fixture.path().join(name);
    let plain = picture(1);
    plain.save(at("plain.png")).unwrap();
    plain.save(at("lossless.webp")).unwrap();
    fs::rename(at("lossless.webp"), at("misnamed.JPG")).unwrap();
    DynamicImage::from(plain.clone()).into_luma16().save(at("grey16.png")).unwrap();
    let mut transparent = plain.clone();
    transparent
        .pixels_mut()
        .filter(|pixel| pixel[0] == 255)
        .for_each(|pixel| *pixel = Rgba([9, 0, 0, 0]));
    transparent.save(at("transparent.png")).unwrap();
    // A TIFF header with one entry: orientation 6, which says to turn a quarter clockwise.
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let mut encoder = PngEncoder::new(fs::File::create(at("rotated.png")).unwrap());
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    imageops::rotate270(&plain).write_with_encoder(encoder).unwrap();

    let expected = impression(ask(&fixture, "--image", &at("plain.png")));
    for name in ["misnamed.JPG", "grey16.png", "transparent.png", "rotated.png"] {
        assert_eq!(impression(ask(&fixture, "--image", &at(name))), expected, "{name}");
    }
    DynamicImage::from(picture(3)).into_rgb8().save(at("other.jpg")).unwrap();
    let other = impression(ask(&fixture, "--image", &at("other.jpg")));
    assert!(other.0 == expected.0 && other.1 != expected.1);
}

#[test]
fn bad_pictures_are_refused_by_name() {
    let fixture = fixture();
    let at = |name: &str| fixture.path().join(name);
    picture(1).save(at("whole.png")).unwrap();
    fs::write(at("cut.png"), &fs::read(at("whole.png")).unwrap()[..100]).unwrap();
    image::GrayImage::from_pixel(402, 2, Luma([0])).save(at("thin.png")).unwrap();
    // The sides follow the marker, length and precision of a JPEG's frame header.
    image::GrayImage::new(8, 8).save(at("huge.jpg")).unwrap();
    let mut huge = fs::read(at("huge.jpg")).unwrap();
    let frame = huge.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    huge[frame + 5..frame + 9].fill(0x3f);
    fs::write(at("huge.jpg"), huge).unwrap();
    for (name, cause) in [
        ("cut.png", "cut.png"),
        ("none.png", "none.png"),
        ("thin.png", "over 200 times"),
        ("huge.jpg", "million pixels"),
    ] {
        ask(&fixture, "--image", &at(name)).fails_with(cause);
    }
}

#[test]
fn a_video_file_equals_the_folder_of_its_frames() {
    let fixture = fixture();
    let (frames, video) = (fixture.path().join("frames"), fixture.path().join("-clip: 1.mkv"));
    fs::create_dir(&frames).unwrap();
    picture(0).save(frames.join("0.png")).unwrap();
    ask(&fixture, "--video", &frames).fails_with("at least 2 frames");
    (1..12).for_each(|index| picture(index).save(frames.join(format!("{index}.png"))).unwrap());
    let from_folder = impression(ask(&fixture, "--fps 5 --video", &frames));

    let mut encode = Command::new("ffmpeg");
    encode
        .args(["-v", "error", "-framerate", "5", "-i"])
        .arg(frames.join("%d.png"))
        .args(["-c:v", "png"])
        .arg(&video);
    if encode.status().is_ok_and(|status| status.success()) {
        assert_eq!(impression(ask(&fixture, "--video", &video)), from_folder);
        ask(&fixture, "--video", &fixture.path().join("config.json")).fails_with("holds no video");
    } else {
        println!("ffmpeg is not installed, so only its absence is checked");
        ask(&fixture, "--video", &frames.join("0.png")).fails_with("install ffmpeg");
    }
}
