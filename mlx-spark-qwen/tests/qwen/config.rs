//! Configuration files: what is understood, and what is refused.

use std::fs;

use mlx_spark_qwen::{Config, LayerKind, Processor, Sampling};
use serde_json::{Value, json};

fn llama(changes: Value) -> mlx_spark_array::Result<Config> {
    let base = json!({
        "model_type": "llama", "vocab_size": 100, "hidden_size": 64, "intermediate_size": 96,
        "num_hidden_layers": 2, "num_attention_heads": 4, "rope_scaling": null,
    });
    let fields = [base, changes].map(|json| json.as_object().unwrap().clone());
    Config::from_json(fields.into_iter().flatten().collect())
}

#[test]
fn defaults_and_both_spellings_of_rope_are_understood() {
    let config = llama(json!({"hidden_size": 64.0, "rope_theta": 500})).unwrap();
    assert_eq!(
        (config.attention.kv_heads, config.attention.head_dim, config.rope.dims),
        (4, 16, 16)
    );
    assert_eq!(config.rope.theta, 500.0);
    assert_eq!(config.layers, [LayerKind::Attention; 2]);
    let nested = llama(json!({"rope_parameters": {"rope_type": "default", "rope_theta": 7.5}}));
    assert_eq!(nested.unwrap().rope.theta, 7.5);
}

#[test]
fn features_that_are_not_implemented_are_refused_by_name() {
    for (changes, cause) in [
        (json!({"model_type": "mixtral"}), "model_type = \"mixtral\" is not implemented"),
        (json!({"hidden_act": "gelu"}), "hidden_act = \"gelu\""),
        (json!({"output_gate_type": "sigmoid"}), "output_gate_type"),
        (json!({"use_sliding_window": true}), "use_sliding_window"),
        (json!({"layer_types": ["full_attention", "sliding_attention"]}), "sliding_attention"),
        (json!({"layer_types": ["full_attention", "linear_attention"]}), "linear_attention"),
        (json!({"rope_scaling": {"type": "dynamic"}}), "rope_scaling.type = \"dynamic\""),
        (json!({"rope_parameters": {"rope_type": "longrope"}}), "rope_parameters.rope_type"),
        (json!({"rope_interleaved": true}), "rope_interleaved"),
        (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"num_experts": 8}), "num_experts"),
        (json!({"quantization_config": {"quant_method": "gptq"}}), "gptq"),
        (json!({"quantization": {"bits": 7, "group_size": 64}}), "quantization.bits"),
        (json!({"layer_types": ["full_attention"]}), "lists 1 layers, but num_hidden_layers is 2"),
        (json!({"num_key_value_heads": 3}), "does not divide"),
        (json!({"num_hidden_layers": 1e12}), "num_hidden_layers must be a whole number from 1 to"),
        (json!({"hidden_size": "64"}), "hidden_size must be a whole number"),
        (json!({"vocab_size": null}), "vocab_size is missing"),
        (json!({"rms_norm_eps": -1}), "rms_norm_eps must be a positive number"),
    ] {
        let error = llama(changes).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn sampling_defaults_come_from_files_as_editors_save_them() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(Sampling::read(folder.path()).unwrap(), Sampling::default());
    let read = |text: &str| {
        fs::write(folder.path().join("generation_config.json"), text).unwrap();
        Sampling::read(folder.path())
    };
    let qwen = Sampling { temperature: 1.0, top_k: 20, top_p: 0.95, ..Sampling::default() };
    assert_eq!(
        read("\u{feff}{\r\n\"do_sample\": true, \"top_k\": 20, \"top_p\": 0.95}\r\n\r\n").unwrap(),
        qwen
    );
    assert_eq!(read(r#"{"temperature": 0.7}"#).unwrap().temperature, 0.0);
    assert!(
        read(r#"{"top_p": 95}"#)
            .unwrap_err()
            .message()
            .contains("generation_config.json: top-p must be")
    );
}

#[test]
fn video_frames_are_sampled_twice_a_second() {
    assert_eq!(Processor::sample_frames(90, 30.0), [0, 18, 36, 53, 71, 89]);
    // 1.5 and 4.5 are ties, which round to even.
    assert_eq!(Processor::sample_frames(7, 2.5), [0, 2, 3, 4, 6]);
    assert_eq!(Processor::sample_frames(3, 30.0), [0, 1, 2]);
    assert_eq!(Processor::sample_frames(1_000_000, 30.0).len(), 768);
}
