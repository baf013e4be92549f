//! Joining a chain of pending elementwise nodes into one program as it is evaluated.
//!
//! A node joins its consumer only if every handle to its output lies inside the region. Nobody can
//! then ask for that value, so it need not exist, and the claim on the root covers the node too.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Array, Node, Primitive, Program, Register, ScalarOp, Step, View};

/// An array that the region reads.
pub(super) struct Member {
    pub array: Array,
    /// How many inputs of the region's nodes are this array.
    pub uses: usize,
    /// Its node, if the region computes it rather than loading it.
    inlined: Option<Arc<Node>>,
    register: Register,
}

/// The elementwise work that ends in one node.
#[derive(Default)]
pub(super) struct Region {
    pub program: Program,
    /// The arrays behind the program's inputs, in order. While the region grows, all of its members.
    pub inputs: Members,
}

type Members = SmallVec<[Member; 3]>;

impl Region {
    /// Fills this empty region with the largest that ends in the claimed `root`, which applies `op`.
    /// Unless `exclusive`, a transform can still reach the nodes behind the root, and only constants
    /// are inlined.
    pub fn grow(&mut self, root: &Node, op: ScalarOp, exclusive: bool) {
        let members = &mut self.inputs;
        add_inputs(members, root);
        // Members stay sorted by age and are visited newest first, so all of one's consumers are
        // settled before it is. Its own inputs are older, and go in before it.
        let (mut visited, mut inlined) = (0, 0);
        while visited < members.len() {
            visited += 1;
            let count = members.len();
            let roomy = count + 4 <= Program::MAX_INSTRUCTIONS
                && count - inlined + 2 <= Program::MAX_INPUTS;
            if let Some(node) = inlinable(&members[count - visited], root, exclusive && roomy) {
                add_inputs(members, &node);
                let at = members.len() - visited;
                members[at].inlined = Some(node);
                inlined += 1;
            }
        }
        self.emit(root, op);
        if inlined > 0 {
            self.inputs.retain(|member| member.inlined.is_none());
        }
    }

    fn emit(&mut self, root: &Node, op: ScalarOp) {
        let (program, members) = (&mut self.program, &mut self.inputs[..]);
        let mut loaded = 0;
        for i in 0..members.len() {
            let dtype = members[i].array.dtype();
            members[i].register = match members[i].inlined.as_deref() {
                None => {
                    loaded += 1;
                    program.push(Step::Input(loaded - 1), dtype)
                }
                Some(node) => match node.primitive {
                    Primitive::Constant(_, bits) => program.push(Step::Constant(bits), dtype),
                    Primitive::Map(op) => {
                        program.push(Step::apply(op, &registers(members, node)), dtype)
                    }
                    _ => registers(members, node)[0],
                },
            };
        }
        let result = program.push(Step::apply(op, &registers(members, root)), root.specs[0].dtype);
        program.outputs.push(result);
    }
}

fn add_inputs(members: &mut Members, node: &Node) {
    for input in &node.inputs {
        match position(members, input) {
            Ok(at) => members[at].uses += 1,
            Err(at) => members
                .insert(at, Member { array: input.clone(), uses: 1, inlined: None, register: 0 }),
        }
    }
}

fn position(members: &[Member], array: &Array) -> Result<usize, usize> {
    members.binary_search_by_key(&array.id(), |member| member.array.id())
}

fn registers(members: &[Member], node: &Node) -> [Register; 3] {
    let mut registers = [0; 3];
    for (register, input) in registers.iter_mut().zip(&node.inputs) {
        *register = members[position(members, input).expect("every input is a member")].register;
    }
    registers
}

fn inlinable(member: &Member, root: &Node, may_grow: bool) -> Option<Arc<Node>> {
    let state = member.array.state();
    let node = state.node.as_ref().filter(|_| state.outcome.is_none())?;
    let private = may_grow
        && node.stream == root.stream
        && Arc::strong_count(&member.array.0) == member.uses + 1;
    let joins = match node.primitive {
        Primitive::Constant(..) => true,
        Primitive::View(View::Broadcast(_)) | Primitive::Map(ScalarOp::Cast(_)) => private,
        // A smaller value would be computed again for each element that it is broadcast to.
        Primitive::Map(_) => private && member.array.size() == root.specs[0].size(),
        _ => false,
    };
    joins.then(|| node.clone())
}
