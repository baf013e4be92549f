//! The traces and plans of one function, by its arguments.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use mlx_spark_array::{
    Array, Dtype, Node, Primitive, Result, Spec, Stream, Trace, ensure, unobserved,
};
use mlx_spark_ops::random;
use mlx_spark_transforms::Graph;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Plan;

/// The most entries that one function keeps. The least recently used goes first.
const CAPACITY: usize = 128;

/// An array that a function makes without using an argument is computed once and kept, if it has
/// fewer elements than this. A larger one, such as a mask for each length, would pile up.
const FOLD_BELOW: usize = 1 << 14;

/// How a compiled function's cache has been used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Calls that found an entry for their shapes.
    pub hits: u64,
    /// Times that the function's own code ran.
    pub traces: u64,
    /// Entries dropped to make room.
    pub evictions: u64,
    /// Entries held now.
    pub entries: usize,
}

/// The cache behind a compiled function, for bindings whose functions take more than arrays.
///
/// `K` is whatever else tells calls apart, such as constant arguments. `T` is what a trace gives
/// besides arrays, such as the structure of its result.
pub struct Cache<K, T> {
    shapeless: bool,
    store: Mutex<Store<K, T>>,
}

struct Store<K, T> {
    /// Each entry with the time of its last use.
    entries: FxHashMap<Signature<K>, (Arc<Entry<T>>, u64)>,
    clock: u64,
    statistics: Statistics,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Signature<K> {
    key: K,
    stream: Stream,
    arguments: Vec<Spec>,
    /// Whether the entry serves every size. The sizes in `arguments` are then zero.
    any_size: bool,
}

impl<K: Clone> Signature<K> {
    fn of_any_size(&self) -> Self {
        let mut general = Self { any_size: true, ..self.clone() };
        general.arguments.iter_mut().for_each(|spec| spec.shape.fill(0));
        general
    }
}

/// The graph's last argument and last output are the random state.
struct Entry<T> {
    graph: Graph,
    extra: Arc<T>,
    size_independent: bool,
    /// Made on first use: under a transform only the graph is needed.
    plans: OnceLock<[Arc<Plan>; 2]>,
}

impl<T> Entry<T> {
    fn new(graph: Graph, extra: Arc<T>, size_independent: bool) -> Self {
        Self { graph, extra, size_independent, plans: OnceLock::new() }
    }

    /// The plan of the results and that of the random state. They are apart so that later draws
    /// neither wait for a call's results nor fail with them.
    fn plans(&self) -> &[Arc<Plan>; 2] {
        self.plans.get_or_init(|| {
            let (results, state) = self.graph.outputs.split_at(self.graph.outputs.len() - 1);
            [results, state].map(|outputs| Arc::new(Plan::new(&self.graph, outputs)))
        })
    }

    /// A graph that closed over a running transform's arrays is good for this one call.
    fn is_transient(&self) -> bool {
        self.graph.captured.iter().any(Array::is_traced)
    }
}

impl<K: Clone + Eq + Hash, T> Cache<K, T> {
    /// An empty cache; [`compile_shapeless`](crate::compile_shapeless) explains `shapeless`.
    pub fn new(shapeless: bool) -> Self {
        let store =
            Store { entries: FxHashMap::default(), clock: 0, statistics: Statistics::default() };
        Self { shapeless, store: Mutex::new(store) }
    }

    /// Replays the entry for `key` and `arguments`, tracing `function` first if there is none.
    pub fn call(
        &self,
        key: K,
        arguments: &[Array],
        function: impl FnOnce(&[Array]) -> Result<(Vec<Array>, T)>,
    ) -> Result<(Vec<Array>, Arc<T>)> {
        if !crate::is_enabled() {
            return function(arguments).map(|(outputs, extra)| (outputs, Arc::new(extra)));
        }
        let arguments = [arguments, &[random::state()?]].concat();
        let entry = self.entry(key, &arguments, function)?;
        let mut outputs = if arguments.iter().any(Array::is_traced) || entry.is_transient() {
            if !entry.size_independent {
                // An enclosing shapeless trace must learn that these sizes chose the graph.
                arguments.iter().for_each(|argument| _ = argument.shape());
            }
            entry.graph.apply(&arguments)?
        } else {
            let [results, state] = entry.plans();
            [results.apply(&arguments)?, state.apply(&arguments)?].concat()
        };
        outputs.pop().map_or(Ok(()), random::set_state)?;
        Ok((outputs, entry.extra.clone()))
    }

    /// The plan that [`Cache::call`] would replay.
    pub fn plan(
        &self,
        key: K,
        arguments: &[Array],
        function: impl FnOnce(&[Array]) -> Result<(Vec<Array>, T)>,
    ) -> Result<Arc<Plan>> {
        Ok(self.entry(key, &[arguments, &[random::state()?]].concat(), function)?.plans()[0]
            .clone())
    }

    /// How the cache has been used.
    pub fn statistics(&self) -> Statistics {
        let store = self.store();
        Statistics { entries: store.entries.len(), ..store.statistics }
    }

    /// Drops every entry, and the arrays that they closed over.
    pub fn clear(&self) {
        let entries = std::mem::take(&mut self.store().entries);
        drop(entries);
    }

    fn store(&self) -> MutexGuard<'_, Store<K, T>> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lock is not held while user code runs, which may call this same function.
    fn entry(
        &self,
        key: K,
        arguments: &[Array],
        function: impl FnOnce(&[Array]) -> Result<(Vec<Array>, T)>,
    ) -> Result<Arc<Entry<T>>> {
        let specs =
            unobserved(|| arguments.iter().map(|argument| argument.spec().clone()).collect());
        let signature =
            Signature { key, stream: Stream::current(), arguments: specs, any_size: false };
        if let Some(entry) = self.store().hit(&signature) {
            return Ok(entry);
        }
        let general = self.shapeless.then(|| signature.of_any_size());
        let known = general.as_ref().and_then(|general| self.store().get(general));
        // Where the graph does not take these sizes, the function itself gives the better error.
        let resized = known.and_then(|known| {
            let (graph, _) =
                record(&signature.arguments, FOLD_BELOW, |arguments| known.graph.apply(arguments))
                    .ok()?;
            Some(Arc::new(Entry::new(graph, known.extra.clone(), true)))
        });
        let entry = match resized {
            Some(entry) => entry,
            None => {
                self.store().statistics.traces += 1;
                let entry = trace(&signature.arguments, function)?;
                check_not_closed_over(&entry.graph, arguments)?;
                Arc::new(entry)
            }
        };
        if !entry.is_transient() {
            let signatures =
                general.filter(|_| entry.size_independent).into_iter().chain([signature]);
            // Dropped after the lock, as an entry can hold the last reference to a user's object.
            let _evicted: Vec<_> =
                signatures.map(|signature| self.store().insert(signature, entry.clone())).collect();
        }
        Ok(entry)
    }
}

impl<K: Clone + Eq + Hash, T> Store<K, T> {
    fn get(&mut self, signature: &Signature<K>) -> Option<Arc<Entry<T>>> {
        let (entry, last_use) = self.entries.get_mut(signature)?;
        self.clock += 1;
        *last_use = self.clock;
        Some(entry.clone())
    }

    fn hit(&mut self, signature: &Signature<K>) -> Option<Arc<Entry<T>>> {
        self.get(signature).inspect(|_| self.statistics.hits += 1)
    }

    /// Returns the entry that made way.
    fn insert(&mut self, signature: Signature<K>, entry: Arc<Entry<T>>) -> Option<Arc<Entry<T>>> {
        self.clock += 1;
        let replaced = self.entries.insert(signature, (entry, self.clock));
        if self.entries.len() <= CAPACITY {
            return replaced.map(|(entry, _)| entry);
        }
        let oldest = self.entries.iter().min_by_key(|(_, (_, last_use))| *last_use)?.0.clone();
        self.statistics.evictions += 1;
        self.entries.remove(&oldest).map(|(entry, _)| entry)
    }
}

/// Refuses a function that reaches one of its own arguments by another way, directly or through
/// pending work. That use would keep this call's value for ever, which is hardly ever meant.
fn check_not_closed_over(graph: &Graph, arguments: &[Array]) -> Result<()> {
    if arguments.iter().any(Array::is_traced) {
        return Ok(());
    }
    let passed: FxHashSet<u64> = arguments.iter().map(Array::id).collect();
    let (mut stack, mut seen) = (graph.captured.clone(), FxHashSet::default());
    while let Some(array) = stack.pop() {
        ensure!(
            !passed.contains(&array.id()),
            "compile",
            "the function also closes over its argument {array:?}, or something computed from it, \
             which later calls would not update; use the argument, or list that state in `inputs`"
        );
        if let Some(node) = array.origin().filter(|_| seen.insert(array.id())) {
            stack.extend_from_slice(node.inputs());
        }
    }
    Ok(())
}

/// Traces `function`, with the last of `specs` standing in for the random state.
fn trace<T>(
    specs: &[Spec],
    function: impl FnOnce(&[Array]) -> Result<(Vec<Array>, T)>,
) -> Result<Entry<T>> {
    let mut extra = None;
    let with_state = |placeholders: &[Array]| {
        let (arguments, state) = placeholders.split_at(placeholders.len() - 1);
        let outer = random::state()?;
        unobserved(|| random::set_state(state[0].clone()))?;
        let outcome = function(arguments);
        let last = random::state()?;
        unobserved(|| random::set_state(outer))?;
        let (mut outputs, found) = outcome?;
        outputs.push(last);
        extra = Some(Arc::new(found));
        Ok(outputs)
    };
    let (graph, size_independent) = record(specs, FOLD_BELOW, with_state)?;
    Ok(Entry::new(graph, extra.expect("the function returned"), size_independent))
}

/// The graph of `function` on placeholders, and whether it holds for arguments of any size.
/// Pending work that uses no argument is captured as its result, if it has fewer than `fold_below` elements.
pub(crate) fn record(
    specs: &[Spec],
    fold_below: usize,
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
) -> Result<(Graph, bool)> {
    let trace = Trace::begin();
    let placeholders =
        specs.iter().map(|spec| trace.placeholder(spec.clone())).collect::<Result<Vec<_>>>()?;
    // Ids grow with time, which tells the function's own arrays from older ones.
    let start = Array::constant(0, &[], Dtype::Bool)?.id();
    let outputs = function(&placeholders)?;
    let keep_as_step = |array: &Array| {
        let replayable = |node: Arc<Node>| {
            !matches!(
                node.primitive(),
                Primitive::Custom(_) | Primitive::Load(..) | Primitive::Constant(..)
            )
        };
        array.id() > start && array.size() >= fold_below && array.origin().is_some_and(replayable)
    };
    let graph = Graph::record(
        |array| trace.may_reach(array) || keep_as_step(array),
        &placeholders,
        &outputs,
    );
    // What depends on an outer trace reports reads of its sizes there, not here.
    let size_independent = !trace.sizes_were_read() && !graph.captured.iter().any(Array::is_traced);
    Ok((graph, size_independent))
}
