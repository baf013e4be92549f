//! A warp's registers, laid out so that one operation on all 32 lanes is a few vector instructions.

/// The threads in a warp.
pub const LANES: usize = 32;

/// A set of lanes, one bit each.
pub type Mask = u32;

/// The lanes in `mask`, from the lowest.
#[inline(always)]
pub fn lanes_in(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Names a register: a row of 32-bit words, or two rows of 64-bit words if it is wide.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Slot(u32);

impl Slot {
    pub fn new(index: usize, wide: bool) -> Self {
        Self((index as u32) << 1 | u32::from(wide))
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0 >> 1) as usize
    }

    #[inline(always)]
    pub fn is_wide(self) -> bool {
        self.0 & 1 == 1
    }
}

/// What a lane of a register holds.
///
/// # Safety
/// Every bit pattern is a value, and the size is 4 or 8 bytes.
pub unsafe trait Word: Copy + Default {}
// SAFETY: an integer of 4 bytes.
unsafe impl Word for u32 {}
// SAFETY: an integer of 8 bytes.
unsafe impl Word for u64 {}

/// A value as it is kept in a register. Readers of a short integer ignore the bits above it.
pub trait Value: Copy {
    type Word: Word;
    fn from_word(word: Self::Word) -> Self;
    fn to_word(self) -> Self::Word;
}

macro_rules! values {
    ($($($value:ty),+ => $word:ty, $from:expr, $to:expr;)+) => {$($(
        impl Value for $value {
            type Word = $word;
            #[inline(always)]
            fn from_word(word: $word) -> Self {
                $from(word)
            }
            #[inline(always)]
            fn to_word(self) -> $word {
                $to(self)
            }
        }
    )+)+};
}

values! {
    u8, i8, u16, i16, u32, i32 => u32, |word| word as _, |value| value as _;
    u64, i64 => u64, |word| word as _, |value| value as _;
    bool => u32, |word| word != 0, u32::from;
    f32 => u32, f32::from_bits, f32::to_bits;
    f64 => u64, f64::from_bits, f64::to_bits;
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Row([u32; LANES]);

/// The register file of one warp.
#[derive(Default)]
pub struct Registers(Vec<Row>);

impl Registers {
    /// Makes room for `rows` rows. Their contents are arbitrary, as on hardware.
    pub fn reserve(&mut self, rows: usize) {
        self.0.resize(rows.max(self.0.len()), Row([u32::MAX; LANES]));
    }

    #[inline(always)]
    pub fn get<W: Word>(&self, slot: Slot) -> &[W; LANES] {
        let rows = &self.0[slot.index()..slot.index() + size_of::<W>() / 4];
        // SAFETY: the rows have the size of the array and at least its alignment, and any bits are a `Word`.
        unsafe { &*rows.as_ptr().cast() }
    }

    #[inline(always)]
    fn get_mut<W: Word>(&mut self, slot: Slot) -> &mut [W; LANES] {
        let rows = &mut self.0[slot.index()..slot.index() + size_of::<W>() / 4];
        // SAFETY: as in `get`, and the rows are borrowed mutably.
        unsafe { &mut *rows.as_mut_ptr().cast() }
    }

    /// Writes the lanes in `mask`.
    #[inline(always)]
    pub fn set<W: Word>(&mut self, slot: Slot, words: &[W; LANES], mask: Mask) {
        if mask == Mask::MAX {
            *self.get_mut(slot) = *words;
        } else {
            // SAFETY: `cuInit` has checked the CPU's features.
            unsafe { blend(self.get_mut(slot), words, mask) };
        }
    }

    /// One lane of a register of either width.
    #[inline(always)]
    pub fn lane(&self, slot: Slot, lane: usize) -> u64 {
        if slot.is_wide() {
            self.get::<u64>(slot)[lane]
        } else {
            self.get::<u32>(slot)[lane].into()
        }
    }

    #[inline(always)]
    pub fn set_lane(&mut self, slot: Slot, lane: usize, word: u64) {
        if slot.is_wide() {
            self.get_mut(slot)[lane] = word
        } else {
            self.get_mut(slot)[lane] = word as u32
        }
    }

    /// Gives the lanes in `mask` of a register of either width the value `word(lane)`.
    #[inline(always)]
    pub fn fill(&mut self, slot: Slot, mask: Mask, word: impl Fn(usize) -> u64) {
        if slot.is_wide() {
            self.set(slot, &std::array::from_fn(word), mask);
        } else {
            self.set(slot, &std::array::from_fn(|lane| word(lane) as u32), mask);
        }
    }

    /// The lanes in which a predicate holds.
    #[inline(always)]
    pub fn mask(&self, predicate: Slot) -> Mask {
        let words = self.get::<u32>(predicate);
        (0..LANES).fold(0, |mask, lane| mask | (words[lane] & 1) << lane)
    }
}

vectorised! {
    #[inline(never)]
    unsafe fn blend<W: Word>(old: &mut [W; LANES], new: &[W; LANES], mask: Mask) {
        for lane in 0..LANES {
            old[lane] = std::hint::select_unpredictable(mask >> lane & 1 == 1, new[lane], old[lane]);
        }
    }
}

/// Compiles a function for the vector instructions that [`cpu_is_supported`] checks. The function
/// is unsafe to call on a CPU without them.
macro_rules! vectorised {
    ($function:item) => {
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi1,bmi2"))]
        $function
    };
}

/// Whether [`vectorised`] functions can run here.
pub fn cpu_is_supported() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// An operation that applies a closure to every lane at once, inactive ones too, so it must not
/// panic. The first slot takes the result and the others give the arguments.
macro_rules! lanes {
    (|$($argument:ident: $type:ty),+| $body:expr) => {{
        use $crate::exec::registers::{LANES, Mask, Registers, Value};
        $crate::exec::registers::vectorised! {
            unsafe fn run(registers: &mut Registers, slots: &$crate::exec::program::Slots, mask: Mask) {
                let [result, $($argument,)+ ..] = *slots;
                $(let $argument = registers.get::<<$type as Value>::Word>($argument);)+
                let mut words = [Default::default(); LANES];
                for (lane, word) in words.iter_mut().enumerate() {
                    $(let $argument = <$type>::from_word($argument[lane]);)+
                    *word = Value::to_word($body);
                }
                registers.set(result, &words, mask);
            }
        }
        $crate::exec::program::Op::Lanes(run)
    }};
}

pub(crate) use {lanes, vectorised};
