//! The module tree, and everything that is done by walking it.

use std::any::Any;
use std::collections::{BTreeMap, HashSet};

use mlx_spark_array::{Array, Dtype, Result, ensure};

use crate::{Mode, Param};

/// Arrays by dotted name, such as `layers.0.weight`.
pub type Parameters = BTreeMap<String, Array>;

/// A node of a model's tree. Implement it with [`module!`](crate::module!), and use it through
/// [`ModuleExt`].
pub trait Module: Any + Send + Sync {
    /// Calls `visit` with the name of each child and the child. An empty name adds nothing to paths.
    fn children<'a>(&'a self, visit: &mut dyn FnMut(&str, &'a dyn Module));

    /// As [`Module::children`], for replacing parts of the model.
    fn children_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&str, &'a mut dyn Module));
}

/// A module that maps one array to another.
pub trait Layer: Module {
    /// Applies the layer.
    fn forward(&self, x: &Array) -> Result<Array>;
}

/// Implements [`Module`] for a struct, given the fields that hold parameters or other modules.
///
/// A field is a [`Param`], a [`Mode`], a module, or a `Vec`, `Option` or `Box` of them. `field as
/// "name"` renames it in paths, and `field as ""` leaves it out of them.
///
/// ```
/// use mlx_spark_nn::{Linear, Param, module};
///
/// struct Model {
///     layers: Vec<Linear>,
///     gain: Param,
///     temperature: f32,
/// }
/// module!(Model { layers, gain as "output.gain" });
/// ```
#[macro_export]
macro_rules! module {
    (@name $field:tt) => { stringify!($field) };
    (@name $field:tt $name:literal) => { $name };
    ($type:ty { $($field:tt $(as $name:literal)?),* $(,)? }) => {
        impl $crate::Module for $type {
            fn children<'a>(&'a self, _visit: &mut dyn FnMut(&str, &'a dyn $crate::Module)) {
                $(_visit($crate::module!(@name $field $($name)?), &self.$field);)*
            }

            fn children_mut<'a>(
                &'a mut self,
                _visit: &mut dyn FnMut(&str, &'a mut dyn $crate::Module),
            ) {
                $(_visit($crate::module!(@name $field $($name)?), &mut self.$field);)*
            }
        }
    };
}

impl<M: Module> Module for Vec<M> {
    fn children<'a>(&'a self, visit: &mut dyn FnMut(&str, &'a dyn Module)) {
        self.iter().enumerate().for_each(|(index, item)| visit(&index.to_string(), item));
    }

    fn children_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&str, &'a mut dyn Module)) {
        self.iter_mut().enumerate().for_each(|(index, item)| visit(&index.to_string(), item));
    }
}

impl<M: Module> Module for Option<M> {
    fn children<'a>(&'a self, visit: &mut dyn FnMut(&str, &'a dyn Module)) {
        self.iter().for_each(|item| visit("", item));
    }

    fn children_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&str, &'a mut dyn Module)) {
        self.iter_mut().for_each(|item| visit("", item));
    }
}

/// Makes a box a node whose one child, with no name, is its contents.
macro_rules! boxed_module {
    ($({$($generics:tt)*} $contents:ty),+) => {$(
        impl<$($generics)*> Module for Box<$contents> {
            fn children<'a>(&'a self, visit: &mut dyn FnMut(&str, &'a dyn Module)) {
                visit("", &**self);
            }

            fn children_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&str, &'a mut dyn Module)) {
                visit("", &mut **self);
            }
        }
    )+};
}

boxed_module!({M: Module} M, {} dyn Module, {} dyn Layer, {} dyn crate::LinearMap, {} dyn crate::Lookup);

fn join(path: &str, name: &str) -> String {
    let dot = if path.is_empty() || name.is_empty() { "" } else { "." };
    [path, dot, name].concat()
}

fn find<'a, T: Any>(module: &'a dyn Module, path: String, found: &mut Vec<(String, &'a T)>) {
    match (module as &dyn Any).downcast_ref() {
        Some(hit) => found.push((path, hit)),
        None => module.children(&mut |name, child| find(child, join(&path, name), found)),
    }
}

fn find_mut<'a, T: Any>(
    module: &'a mut dyn Module,
    path: String,
    found: &mut Vec<(String, &'a mut T)>,
) {
    if (module as &dyn Any).is::<T>() {
        found.extend((module as &mut dyn Any).downcast_mut().map(|hit| (path, hit)));
    } else {
        module.children_mut(&mut |name, child| find_mut(child, join(&path, name), found));
    }
}

/// What every module can do.
pub trait ModuleExt {
    /// Each `T` in the tree with its path, in the order of the fields. It does not look inside a `T`.
    fn find<T: Any>(&self) -> Vec<(String, &T)>;

    /// As [`ModuleExt::find`]. Finding each [`Projection`](crate::Projection) is how a model is
    /// quantized or given adapters.
    fn find_mut<T: Any>(&mut self) -> Vec<(String, &mut T)>;

    /// Each distinct parameter, under its first name.
    fn params(&self) -> Vec<(String, &Param)> {
        let mut seen = HashSet::new();
        let mut params = self.find::<Param>();
        params.retain(|(_, param)| seen.insert(param.id()));
        params
    }

    /// The value of each distinct parameter.
    fn parameters(&self) -> Parameters {
        self.params().into_iter().map(|(name, param)| (name, param.get())).collect()
    }

    /// The value of each parameter that gets a gradient.
    fn trainable_parameters(&self) -> Parameters {
        let trainable = self.params().into_iter().filter(|(_, param)| param.is_trainable());
        trainable.map(|(name, param)| (name, param.get())).collect()
    }

    /// Sets the parameters named in `values`. An unknown name or another shape is an error, and
    /// then nothing changes.
    fn update(&self, values: &Parameters) -> Result<()> {
        assign("update", self.find(), values, true)
    }

    /// Sets parameters from `values`, whose shapes must match. If `strict`, they must name every
    /// parameter and nothing else. After an error, nothing has changed.
    fn load_weights(&self, values: &Parameters, strict: bool) -> Result<()> {
        let all = self.find::<Param>();
        if strict {
            let given = all.iter().filter(|(name, _)| values.contains_key(name));
            let given: HashSet<_> = given.map(|(_, param)| param.id()).collect();
            let missing = all.iter().filter(|(_, param)| !given.contains(&param.id()));
            refuse_any("load_weights", "missing", missing.map(|(name, _)| name).collect())?;
        }
        assign("load_weights", all, values, strict)
    }

    /// Freezes every parameter.
    fn freeze(&self) {
        self.find::<Param>().iter().for_each(|(_, param)| param.set_trainable(false));
    }

    /// Unfreezes every parameter that can be trained.
    fn unfreeze(&self) {
        self.find::<Param>().iter().for_each(|(_, param)| param.set_trainable(true));
    }

    /// Enters training mode, or leaves it for evaluation.
    fn train(&self, training: bool) {
        self.find::<Mode>().iter().for_each(|(_, mode)| mode.set(training));
    }

    /// Whether no layer is in evaluation mode.
    fn is_training(&self) -> bool {
        self.find::<Mode>().iter().all(|(_, mode)| mode.is_training())
    }

    /// Casts every floating-point parameter to `dtype`.
    fn set_dtype(&self, dtype: Dtype) -> Result<()> {
        for (_, param) in self.params() {
            let value = param.get();
            if value.dtype().is_float() {
                param.set(value.astype(dtype)?);
            }
        }
        Ok(())
    }
}

macro_rules! module_ext {
    ($({$($generics:tt)*} $module:ty),+) => {$(
        impl<$($generics)*> ModuleExt for $module {
            fn find<T: Any>(&self) -> Vec<(String, &T)> {
                let mut found = Vec::new();
                find(self, String::new(), &mut found);
                found
            }

            fn find_mut<T: Any>(&mut self) -> Vec<(String, &mut T)> {
                let mut found = Vec::new();
                find_mut(self, String::new(), &mut found);
                found
            }
        }
    )+};
}

module_ext!({M: Module} M, {} dyn Module);

fn assign(
    op: &'static str,
    params: Vec<(String, &Param)>,
    values: &Parameters,
    refuse_unknown: bool,
) -> Result<()> {
    let params: BTreeMap<_, _> = params.into_iter().collect();
    if refuse_unknown {
        let unknown = values.keys().filter(|name| !params.contains_key(*name));
        refuse_any(op, "not in the model", unknown.collect())?;
    }
    let pairs = values.iter().filter_map(|(name, value)| Some((name, value, params.get(name)?)));
    for (name, value, param) in pairs.clone() {
        let current = param.get();
        let (given, needed) = (value.shape(), current.shape());
        ensure!(given == needed, op, "{name} has shape {given:?}; the model needs {needed:?}");
    }
    pairs.for_each(|(_, value, param)| param.set(value.clone()));
    Ok(())
}

fn refuse_any(op: &'static str, problem: &str, names: Vec<&String>) -> Result<()> {
    let first = &names[..names.len().min(5)];
    ensure!(names.is_empty(), op, "{} parameters are {problem}, such as {first:?}", names.len());
    Ok(())
}
