//! A session in a safetensors file.
//!
//! The file holds `keys`, which are the tokens; `state.N`, two arrays for each layer in turn; and,
//! if the MTP layer has followed the sequence, `mtp.N`. It holds no random state.

use std::path::Path;
use std::sync::Arc;

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_io::safetensors::{self, File, Metadata};
use mlx_spark_nn::ModuleExt;
use mlx_spark_ops::sum;

use super::Session;
use super::session::State;
use crate::error::{invalid, invalid_file};
use crate::model::{MTP, Model, TOWER};

const FORMAT: &str = "mlx-spark-session";
const VERSION: &str = "1";

impl Session {
    /// Refuses a `path` at which saving would destroy anything but another saved session.
    pub fn check_destination(path: &Path) -> Result<()> {
        if path.exists() && !File::open(path).is_ok_and(|file| is_session(&file)) {
            return Err(invalid(format!(
                "{} exists and is not a saved session; choose another name",
                path.display()
            )));
        }
        if path.parent().is_some_and(|folder| folder != "" && !folder.is_dir()) {
            return Err(invalid(format!("the folder of {} does not exist", path.display())));
        }
        Ok(())
    }

    /// Saves the state atomically. The file is of use only with the same weights.
    pub fn save(&self, path: &Path) -> Result<()> {
        Self::check_destination(path)?;
        let State { keys, cache, lookahead, .. } = &self.state;
        if keys.is_empty() {
            return Err(invalid("the session holds no tokens to save"));
        }
        let mut arrays = vec![("keys".to_owned(), Array::from_slice(keys, &[keys.len()])?)];
        let mut add = |group: &str, values: Vec<Array>| {
            arrays.extend(
                values
                    .into_iter()
                    .enumerate()
                    .map(|(index, value)| (format!("{group}.{index}"), value)),
            );
        };
        add("state", cache.export()?);
        if let Some(layer) = lookahead.as_ref().filter(|layer| !layer.cache.is_empty()) {
            add(MTP, layer.cache.export()?.into_iter().chain(layer.hidden.clone()).collect());
        }
        let metadata = [
            ("format", FORMAT.into()),
            ("version", VERSION.into()),
            ("weights", fingerprint(&self.model)?),
        ];
        let metadata = Metadata::from(metadata.map(|(key, value)| (key.to_owned(), value)));
        safetensors::save(path, arrays.iter().map(|(name, array)| (name, array)), &metadata)
    }

    /// Resumes a saved session. One made with other weights, another quantization or another dtype
    /// is refused.
    pub fn load(model: impl Into<Arc<Model>>, path: &Path) -> Result<Self> {
        let model = model.into();
        let file = File::open(path)?;
        let says =
            |key: &str, value: &str| file.metadata().get(key).is_some_and(|found| found == value);
        if !is_session(&file) || !says("version", VERSION) {
            return Err(invalid_file(path, format!("not a saved session of version {VERSION}")));
        }
        if !says("weights", &fingerprint(&model)?) {
            return Err(invalid_file(
                path,
                "this state was made with other weights, another quantization or another dtype",
            ));
        }
        let checked = |name: String, shape: &[usize], dtype: Dtype| {
            let array = file.load(&name)?;
            if (array.shape(), array.dtype()) != (shape, dtype) {
                return Err(invalid_file(
                    path,
                    format!("tensor {name} should be {dtype} {shape:?}"),
                ));
            }
            array.eval().map(|()| array)
        };
        let reader = |group: &'static str| {
            let mut indices = 0..;
            move |shape: &[usize], dtype| {
                checked(format!("{group}.{}", indices.next().unwrap_or(0)), shape, dtype)
            }
        };

        let (config, dtype) = (model.config(), model.dtype()?);
        let len = file.load("keys")?.size().clamp(1, config.context);
        let mut state = State::new(&model, model.has_mtp() && file.get("mtp.0").is_some());
        state.keys = checked("keys".into(), &[len], Dtype::U64)?.to_vec()?;
        state.cache.import(config, dtype, len, reader("state"))?;
        if let Some(layer) = &mut state.lookahead {
            let mut read = reader(MTP);
            layer.cache.import(config, dtype, len - 1, &mut read)?;
            layer.hidden = Some(read(&[1, 1, config.hidden_size], dtype)?);
        }
        let mut session = Self::new(model);
        session.state = state;
        Ok(session)
    }
}

fn is_session(file: &File) -> bool {
    file.metadata().get("format").is_some_and(|format| format == FORMAT)
}

/// A digest of the settings that shape the state, and of a sum over all bits of each parameter.
/// The sums run on the device at the speed of memory, which a cryptographic hash would not.
/// The optional parts are left out: they may be loaded or not, and guesses cannot harm a reply.
fn fingerprint(model: &Model) -> Result<String> {
    let config = model.config();
    let rope = (config.rope.frequencies(), config.rope.gain());
    let mut text = format!("{rope:?} {} {}", config.norm_eps, model.has_offset_norms());
    for (path, value) in model
        .parameters()
        .iter()
        .filter(|(path, _)| !path.starts_with(MTP) && !path.starts_with(TOWER))
    {
        let bits = value.bitcast(match value.dtype().size() {
            1 => Dtype::U8,
            2 => Dtype::U16,
            _ => Dtype::U32,
        })?;
        text += &format!(
            " {path} {} {:?} {}",
            value.dtype(),
            value.shape(),
            sum(&bits, .., false)?.item::<u64>()?
        );
    }
    let fnv = text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    Ok(format!("{fnv:016x}"))
}
