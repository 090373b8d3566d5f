"""The state of each switch on a target, in a sentence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from slowpath.hardware import roofline
from slowpath.results.findings import Switch
from slowpath.results.measurements import Effect, engaged_by_share
from slowpath.results.prediction import HeavyOp, Prediction
from slowpath.results.wording import count, listed, percent

TF32_OBSTACLES = {
    "type": "not float32",
    "depthwise": "depthwise",
    "too-small": "too small",
    "memory-bound": "memory-bound",
    "few-channels": "short of channels",
    "same-peak": "on a card whose TF32 peak equals its float32 peak",
    "unknown": "of a size or speed that is not known",
}


def predicted_switches(prediction: Prediction) -> list[Switch]:
    switches = [amp_switch(prediction)]
    if prediction.target.device == "gpu":
        switches.append(tf32_switch(prediction))
    elif prediction.tensorflow and (is_on := prediction.target.onednn) is not None:
        reason = f"it is {'on' if is_on else 'off'} there; TF_ENABLE_ONEDNN_OPTS={int(not is_on)} flips it"
        switches.append(Switch("onednn", "yes" if is_on else "no", "unknown", "predicted", reason))
    return switches


def amp_switch(prediction: Prediction) -> Switch:
    amp, target = prediction.amp, prediction.target
    if amp is None:
        return Switch(
            "amp", "no", "same", "predicted", "it is a pass of TensorFlow, and LiteRT runs this file"
        )
    effect: Effect = "same" if amp.engaged == "no" else "unknown"
    if amp.obstacle:
        return Switch("amp", amp.engaged, effect, "predicted", amp.obstacle)
    if not amp.converted:
        whys = Counter(amp.left.values()).most_common(1)
        why = f"for {count(whys[0][1], 'heavy op')}, {whys[0][0]}" if whys else "it has no heavy op"
        return Switch("amp", "no", effect, "predicted", f"the pass would convert nothing: {why}")

    converted = set(amp.converted)
    types = Counter(op.type for op in prediction.ops if op.name in converted)
    kinds = listed(f"{number} {name}" for name, number in types.most_common())
    reason = (
        f"once turned on, it puts {types.total()} of {count(len(prediction.ops), 'heavy op')} in {amp.dtype}"
    )
    reason += f" ({kinds})" if kinds else ""
    reason += "" if amp.flops_share is None else f", with {percent(amp.flops_share)} of the FLOPs"
    reason += f", and adds {count(amp.casts, 'cast')}"
    support = target.support_for(amp.dtype)
    if support == "no":
        reason += f"; but the {target.title} has no fast {amp.dtype} arithmetic"
        effect = "slower" if target.device == "cpu" else "unknown"
    elif target.peaks and amp.cast_items is not None and all(op.flops for op in prediction.ops):
        # What the light ops gain is left out, so the lack of a gain here shows nothing.
        if roofline.float16_gain(prediction.ops, amp, target.peaks) >= roofline.WORTHWHILE:
            effect = "faster"
        else:
            reason += ", which may cost what it gains"
    return Switch("amp", amp.engaged, effect, "predicted", reason)


def tf32_switch(prediction: Prediction) -> Switch:
    target, ops = prediction.target, prediction.ops
    if prediction.no_tf32:
        return Switch("tf32", "no", "same", "predicted", prediction.no_tf32)
    if target.compute_capability is None:
        return Switch("tf32", "unknown", "unknown", "predicted", "the GPU's compute capability is not known")
    allowed = [op for op in ops if op.tf32_applies]
    if not allowed:
        why = (
            f"no heavy op can use it ({_obstacles(ops)})"
            if ops
            else "it has no matrix product or convolution"
        )
        return Switch("tf32", "no", "same", "predicted", why)

    helped = [op for op in allowed if op.tf32_helps]
    reason = f"on by default, it applies to {len(allowed)} of {count(len(ops), 'heavy op')}"
    effect: Effect = "unknown"
    if target.peaks and helped and all(op.flops for op in ops):
        gain = roofline.tf32_gain(ops, target.peaks)
        effect = "faster" if gain >= roofline.WORTHWHILE else "same"
        reason += f" and can help {len(helped)}; by the card's peaks the heavy ops gain {gain:.1f}x at most"
    elif helped:
        reason += f" and can help {len(helped)}"
    elif all(op.tf32_helps is False for op in allowed):
        effect = "same"
        reason += " and can help none"
    if len(helped) < len(ops):
        reason += f" ({_obstacles(ops)})"
    flops = sum(op.flops or 0 for op in ops)
    share = sum(op.flops or 0 for op in allowed) / flops if flops else len(allowed) / len(ops)
    return Switch("tf32", engaged_by_share(share), effect, "predicted", reason)


def _obstacles(ops: Sequence[HeavyOp]) -> str:
    found = Counter(op.tf32_obstacle for op in ops if op.tf32_obstacle)
    return ", ".join(f"{number} {TF32_OBSTACLES[obstacle]}" for obstacle, number in found.most_common())
