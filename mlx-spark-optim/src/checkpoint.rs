//! Everything that a training run needs to continue exactly where it stopped.

use std::collections::BTreeMap;
use std::path::Path;

use mlx_spark_array::{Array, Result, bail, ensure, error};
use mlx_spark_io::safetensors;
use mlx_spark_nn::{Module, ModuleExt, Parameters};
use mlx_spark_ops::random;
use serde::{Deserialize, Serialize};

use crate::Optimizer;

const OP: &str = "checkpoint";
const VERSION: &str = "1";
/// Metadata keys.
const VERSION_KEY: &str = "mlx_spark.checkpoint.version";
const RECORD_KEY: &str = "mlx_spark.checkpoint";
/// Tensor names, and prefixes of them.
const RANDOM_STATE: &str = "random_state";
const GROUPS: [&str; 3] = ["parameters.", "optimizer.", "accumulated."];

/// What must be the same for a run to resume, such as hashes of the base model and of the data.
pub type Identity = BTreeMap<String, String>;

/// Where the caller's loop stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// The position in the data, and anything else that the loop needs, in the caller's own form.
    pub position: serde_json::Value,
    /// How many batches have been added to `accumulated`.
    pub accumulation_step: u64,
    /// The gradients gathered since the optimizer's last step.
    #[serde(skip)]
    pub accumulated: Parameters,
}

/// A snapshot of a run, stored as one safetensors file.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// The trainable parameters and running statistics. A frozen base is left out.
    pub parameters: Parameters,
    /// The optimizer's state, as `parameter.slot`.
    pub optimizer: Parameters,
    /// The key from which the next random draw will come.
    pub random_state: Array,
    /// The steps that the optimizer has taken.
    pub steps: u64,
    /// Whether the model was in training mode.
    pub training: bool,
    /// What the run depends on.
    pub identity: Identity,
    /// Where the loop stood.
    pub progress: Progress,
}

/// The part that is not arrays.
#[derive(Serialize, Deserialize)]
struct Record {
    steps: u64,
    training: bool,
    identity: Identity,
    progress: Progress,
}

fn changing_parameters(model: &dyn Module) -> Parameters {
    let params = model.params().into_iter();
    let changing = params.filter(|(_, param)| param.is_trainable() || param.is_statistic());
    changing.map(|(name, param)| (name, param.get())).collect()
}

fn with_optimizer(identity: &Identity, optimizer: &Optimizer) -> Identity {
    let mut identity = identity.clone();
    identity.insert("optimizer".into(), format!("{:?}", optimizer.rule));
    identity.insert("schedule".into(), format!("{:?}", optimizer.schedule));
    identity
}

impl Checkpoint {
    /// Takes a snapshot, with the calling thread's random state. The optimizer's settings and
    /// schedule join the identity.
    pub fn capture(
        model: &dyn Module,
        optimizer: &Optimizer,
        identity: &Identity,
        progress: Progress,
    ) -> Result<Self> {
        let slots = optimizer.states.iter().flat_map(|(name, state)| {
            state.iter().map(move |(slot, value)| (format!("{name}.{slot}"), value.clone()))
        });
        Ok(Self {
            parameters: changing_parameters(model),
            optimizer: slots.collect(),
            random_state: random::state()?,
            steps: optimizer.steps,
            training: model.is_training(),
            identity: with_optimizer(identity, optimizer),
            progress,
        })
    }

    /// Puts the model, the optimizer and the calling thread's random state back as they were, and
    /// returns where the loop stood. A checkpoint of any other run is refused, and nothing changes.
    pub fn restore(
        self,
        model: &dyn Module,
        optimizer: &mut Optimizer,
        identity: &Identity,
    ) -> Result<Progress> {
        self.check(&with_optimizer(identity, optimizer), &changing_parameters(model))?;
        model.update(&self.parameters)?;
        model.train(self.training);
        optimizer.steps = self.steps;
        optimizer.states.clear();
        for (path, value) in self.optimizer {
            let (name, slot) = path.rsplit_once('.').unwrap_or(("", &path));
            optimizer.states.entry(name.into()).or_default().insert(slot.into(), value);
        }
        random::set_state(self.random_state)?;
        Ok(self.progress)
    }

    /// Fails unless this is a checkpoint of the run with this `identity` and these `parameters`.
    pub fn check(&self, identity: &Identity, parameters: &Parameters) -> Result<()> {
        for key in identity.keys().chain(self.identity.keys()) {
            let [saved, now] =
                [&self.identity, identity].map(|i| i.get(key).map_or("absent", |v| v));
            ensure!(saved == now, OP, "it is of another run: its {key} is {saved}, and ours {now}");
        }
        for name in parameters.keys().chain(self.parameters.keys()) {
            let [saved, now] = [&self.parameters, parameters].map(|all| all.get(name));
            let same = saved.map(Array::shape) == now.map(Array::shape);
            ensure!(same, OP, "it is of another model: its {name} is {saved:?}, and ours {now:?}");
        }
        Ok(())
    }

    /// Writes the file atomically, so a crash leaves the last checkpoint as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let groups = [&self.parameters, &self.optimizer, &self.progress.accumulated];
        let arrays = GROUPS.iter().zip(groups).flat_map(|(prefix, group)| {
            group.iter().map(move |(name, array)| (format!("{prefix}{name}"), array))
        });
        let Self { steps, training, identity, progress, .. } = self.clone();
        let record = serde_json::json!(Record { steps, training, identity, progress }).to_string();
        let metadata = [(VERSION_KEY.into(), VERSION.into()), (RECORD_KEY.into(), record)].into();
        safetensors::save(
            path,
            arrays.chain([(RANDOM_STATE.into(), &self.random_state)]),
            &metadata,
        )
    }

    /// Reads the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (file, shown) = (safetensors::File::open(&path)?, path.as_ref().display());
        match file.metadata().get(VERSION_KEY) {
            Some(version) if version == VERSION => {}
            Some(version) => bail!(Format, OP, "{shown} has version {version}; we read {VERSION}"),
            None => bail!(Format, OP, "{shown} holds weights, but is not a training checkpoint"),
        }
        let record = file.metadata().get(RECORD_KEY).map_or("", String::as_str);
        let Record { steps, training, identity, progress } = serde_json::from_str(record)
            .map_err(|cause| error!(Format, OP, "{shown} has a damaged record: {cause}"))?;
        let arrays = file.load_all()?;
        let [parameters, optimizer, accumulated] = GROUPS.map(|prefix| {
            let inside = |(name, array): (&String, &Array)| {
                Some((name.strip_prefix(prefix)?.to_owned(), array.clone()))
            };
            arrays.iter().filter_map(inside).collect()
        });
        let (random_state, progress) =
            (file.load(RANDOM_STATE)?, Progress { accumulated, ..progress });
        Ok(Self { parameters, optimizer, random_state, steps, training, identity, progress })
    }
}
