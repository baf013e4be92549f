//! A decoded kernel: flat code with its calls inlined and its registers numbered.

use std::ops::Range;

use super::registers::{Mask, Registers, Slot};

/// Where each state space appears among generic addresses. Only shared memory also has addresses
/// of its own, which fit 32 bits.
pub const SHARED_WINDOW: u64 = 0x1000 << 32;
pub const LOCAL_WINDOW: u64 = 0x1001 << 32;
pub const PARAMETER_WINDOW: u64 = 0x1002 << 32;

/// The operands of an instruction: its results, then its arguments.
pub type Slots = [Slot; 15];

#[derive(Default)]
pub struct Program {
    pub code: Vec<Instruction>,
    /// The rows in a warp's register file.
    pub rows: usize,
    /// Registers that have a value before the code starts, and keep it.
    pub inputs: Vec<(Slot, Input)>,
    /// Each parameter's place in the parameter block.
    pub parameters: Vec<Range<usize>>,
    /// The addresses of each static shared variable.
    pub shared: Vec<Range<usize>>,
    /// The address of dynamic shared memory.
    pub dynamic_shared: usize,
    pub local_bytes: usize,
    /// Whether the code orders accesses by other means than barriers.
    pub has_fences: bool,
}

/// A value that is known when a block starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    Constant(u64),
    /// The thread's index along an axis.
    Thread(usize),
    BlockSize(usize),
    /// The block's index along an axis.
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    LanesBelow,
    DynamicSharedBytes,
    DynamicSharedAddress,
}

pub struct Instruction {
    pub op: Op,
    /// A predicate, and the mask to XOR it with.
    pub guard: Option<(Slot, Mask)>,
    pub slots: Slots,
    pub results: u8,
    pub operands: u8,
    /// Whether this is the first of the operations that one PTX instruction became.
    pub counted: bool,
    pub line: u32,
}

impl Instruction {
    pub fn results(&self) -> &[Slot] {
        &self.slots[..self.results.into()]
    }

    pub fn arguments(&self) -> &[Slot] {
        &self.slots[self.results.into()..self.operands.into()]
    }
}

/// A [`vectorised`](super::registers::vectorised) function of registers alone.
pub type WarpFn = unsafe fn(&mut Registers, &Slots, Mask);

/// A function of one lane's arguments, for what is rare or does not vectorise.
pub type ScalarFn = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;

pub enum Op {
    Lanes(WarpFn),
    Scalar(ScalarFn),
    /// Goes to a label while decoding, and to an index into the code afterwards.
    Branch(usize),
    Exit,
    Trap,
    ActiveMask,
    /// The first argument of a memory operation is its address.
    Load(Access),
    Store(Access),
    /// Replaces a value by a function of itself and the other arguments.
    Atomic(Access, ScalarFn),
    /// `cp.async`: the arguments are the destination, the source and the bytes to read.
    CopyAsync {
        to: Access,
        from: Access,
    },
    CommitCopies,
    /// Completes all but this many groups of copies.
    WaitCopies(u32),
    /// Waits for the lanes that the last argument names, then acts on them together.
    Collective(Collective),
}

impl Op {
    pub fn scalar(function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Self {
        Self::Scalar(Box::new(function))
    }
}

pub enum Collective {
    /// A barrier for the block. It may turn the counts of true predicates and of threads into a result.
    Barrier(Option<fn(u32, u32) -> u32>),
    SyncWarp,
    Shuffle(Shuffle),
    /// A function of the ballot and of the lanes that voted.
    Vote(fn(Mask, Mask) -> u32),
    Reduce(ScalarFn),
    MatchAny,
    LoadMatrix {
        access: Access,
        transposed: bool,
    },
    StoreMatrix {
        access: Access,
        transposed: bool,
    },
    /// `mma` or `movmatrix`.
    Matrix(WarpFn),
}

#[derive(Clone, Copy)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// How an address is interpreted.
#[derive(Clone, Copy, PartialEq)]
pub enum Addressing {
    Generic,
    Global,
    Shared,
}

/// The fixed part of a memory operand.
#[derive(Clone, Copy)]
pub struct Access {
    pub addressing: Addressing,
    pub offset: i64,
    /// The bytes that each lane moves.
    pub bytes: u8,
    /// The bytes of each element of a vector.
    pub element: u8,
    /// Whether a loaded element is sign-extended.
    pub signed: bool,
}
