"""A traced run in torch. It finds the models and optimizers by itself."""

import collections
import contextlib
import functools
import types
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch._dynamo
from torch.nn.modules.batchnorm import _NormBase
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import _disable_current_modes

from stepwatch.numerics import torch_patches
from stepwatch.numerics.recording import NumericsRecording, Slot, plain_name
from stepwatch.numerics.records import TracePlan
from stepwatch.numerics.torch_mode import ArithmeticMode, is_building_a_module


class TorchRecording(NumericsRecording):
    def __init__(self, plan: TracePlan) -> None:
        super().__init__(plan)
        self._optimizers: list[weakref.ref[Any]] = []  # that were made since the last adoption
        self._names: dict[int, str] = {}  # of the tensors that are followed, by their ids
        self._main: Any = None
        self._norms: dict[int, tuple[Any, Any]] = {}  # a new norm's constants, and ours for them
        self._first_call: Any = None
        self._has_optimizer = False
        self._skipped_depth = 0  # the calls of modules that are no part of the step's forward pass
        self._mode = ArithmeticMode(self, self._is_weight)
        if plan.arithmetic != "untouched":
            self._change_arithmetic()
            self._hook()

    def adopt(self, model: Any = None, may_alter: bool = True) -> None:
        if self._first_call:
            self._first_call = self._first_call.remove()
        optimizers, self._optimizers = [each for ref in self._optimizers if (each := ref())], []
        trained = [p for each in optimizers for group in each.param_groups for p in group["params"]]
        slots = [slot for root in self._roots(model, trained) for slot in self._slots_in(root)]
        owned = {id(self._read(slot)) for slot in slots} | self._names.keys()
        for place, loose in enumerate(p for p in trained if id(p) not in owned):
            name = f"parameter {len(self._names) + place}"
            slots.append(Slot(name, types.SimpleNamespace(tensor=loose), "tensor", True))
        new = {id(self._read(s)): s for s in reversed(slots) if _has_values(self._read(s))}
        new = {key: slot for key, slot in new.items() if key not in self._names}  # tied ones once
        with self._untraced():
            for tensor in map(self._read, new.values()):
                if self.plan.arithmetic == "float64" and tensor.dtype != torch.float64:
                    tensor.data = tensor.data.double()
        self._names |= {key: slot.name for key, slot in new.items()}
        self._mode.unused |= {key: slot.name for key, slot in new.items()}
        self._follow((s for s in slots if new.get(id(self._read(s))) is s), may_alter)

    def _change_arithmetic(self) -> None:
        patches, plan = self.patches, self.plan
        torch_patches.fix_dropout(patches)
        torch_patches.fix_loss_scale(patches, widens=plan.arithmetic == "float64")
        if plan.arithmetic == "float64":
            torch_patches.default_to_float64(patches)
        if not plan.compiles:
            patches.set(torch._dynamo.config, "disable", True)
        if plan.threads:
            patches.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(min(plan.threads, torch.get_num_threads()))
        patches.enter_context(self._mode)

    def _hook(self) -> None:
        patches = self.patches
        patches.wrap(torch.nn.Module, "__init__", self._make_module)
        patches.wrap(torch.nn.Module, "__setstate__", self._make_module)
        patches.wrap(_NormBase, "__init__", self._make_norm)
        patches.wrap(torch.optim.Optimizer, "__init__", self._make_optimizer)
        patches.wrap(torch, "manual_seed", self._seed)
        patches.wrap(torch, "compile", self._compile)
        before_update = torch.compiler.disable(self._before_update)  # type: ignore[no-untyped-call]
        patches.enter_context(register_optimizer_step_pre_hook(before_update))
        patches.callback(lambda: self._first_call and self._first_call.remove())
        patches.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*global hooks on modules")
        if self.plan.detailed_step:
            patches.wrap(torch.nn.Module, "_call_impl", self._call_module)
            patches.wrap(torch.autograd, "backward", self._differentiate)

    def _make_module(self, real: Any, module: Any, *arguments: Any, **options: Any) -> None:
        real(module, *arguments, **options)
        if not (self.has_model and torch.compiler.is_compiling()):
            self._modules.append(weakref.ref(module))

    def _make_norm(self, real: Any, norm: Any, *arguments: Any, **options: Any) -> None:
        """Makes a norm look trained from the start, so that code which folds it sees the same."""
        real(norm, *arguments, **options)
        with self._untraced():
            for name in ("running_mean", "running_var", "weight", "bias"):
                if _has_values(tensor := getattr(norm, name)):
                    constant = self._wide(tensor)
                    tensor.data.copy_(self._perturbed(constant, name).to(tensor.dtype))
                    self._norms[id(tensor)] = constant, self._wide(tensor)

    def _make_optimizer(self, real: Any, optimizer: Any, *arguments: Any, **options: Any) -> None:
        """Adopts the model at its next call. An earlier one may precede its initialisation."""
        real(optimizer, *arguments, **options)
        self._optimizers.append(weakref.ref(optimizer))
        self._has_optimizer = True
        if not any(_has_owner(p, self._living()) for p in optimizer.param_groups[0]["params"][:1]):
            self.adopt()  # no module's call will say when
        elif not self._first_call:
            hook = torch.nn.modules.module.register_module_forward_pre_hook
            self._first_call = hook(lambda *_: self._adopt_if_due())

    def _adopt_if_due(self) -> None:
        if not torch.compiler.is_compiling() and self._first_call:
            self.adopt()

    def _seed(self, real: Any, seed: int) -> Any:
        self._mode.keyed_draws.clear()
        return real(seed)

    def _compile(self, real: Any, model: Any = None, **options: Any) -> Any:
        compiled = real(model, **options)
        if model is None or isinstance(compiled, torch.nn.Module):
            return compiled

        @functools.wraps(model)
        def call(*arguments: Any, **keywords: Any) -> Any:
            self._adopt_if_due()
            return compiled(*arguments, **keywords)

        return call

    def _before_update(self, optimizer: Any, *_: object) -> None:
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        if any(id(p) not in self._names for p in parameters if p.grad is not None):
            self._optimizers.append(weakref.ref(optimizer))
            self.adopt(may_alter=False)  # their gradients are computed already
        for group in optimizer.param_groups:
            if self.plan.arithmetic == "float64" and group.get("fused"):
                group["fused"] = False  # its kernels count steps in float32
        self._note_gradients(self._gradients_of(parameters))

    def _gradients_of(self, tensors: list[Any]) -> Iterator[tuple[str, Any]]:
        return ((self._names.get(id(t), ""), t.grad) for t in tensors if t.grad is not None)

    def _call_module(self, real: Any, module: Any, *arguments: Any, **options: Any) -> Any:
        self._adopt_if_due()
        without_gradients = self._has_optimizer and not torch.is_grad_enabled()
        is_evaluation = without_gradients and any(p.requires_grad for p in module.parameters())
        if self._skipped_depth or not self.is_detailed or is_evaluation:
            with self._skipping():
                return real(module, *arguments, **options)
        return self.layers.call(real, module, arguments, options)

    def _differentiate(self, real: Any, tensors: Any, *arguments: Any, **options: Any) -> None:
        with self._skipping():
            real(tensors, *arguments, **options)
        if self.is_detailed:
            if isinstance(tensors, torch.Tensor) and tensors.numel() == 1 and _has_values(tensors):
                self.loss = (self.loss or 0.0) + float(tensors.detach())
            followed = [self._read(each.slot) for each in self._followed.values()]
            self._note_gradients(self._gradients_of(followed), is_raw=True)

    @contextlib.contextmanager
    def _skipping(self) -> Iterator[None]:
        self._skipped_depth += 1
        try:
            yield
        finally:
            self._skipped_depth -= 1

    def _roots(self, model: Any, trained: list[Any]) -> list[Any]:
        """The models that are no part of another. The main one's names get no prefix."""
        modules = self._living(model)
        inner = {id(child) for module in modules for child in module.children()}
        outermost = {id(module): module for module in modules if id(module) not in inner}.values()
        roots = [m for m in outermost if any(e._parameters or e._buffers for e in m.modules())]
        wanted = {id(p) for p in (trained if model is None else model.parameters())}
        roots.sort(key=lambda root: wanted.isdisjoint(map(id, root.parameters())))
        kinds: collections.Counter[str] = collections.Counter()
        for root in roots:
            if self._main is None:
                self._main, self._prefixes[id(root)] = root, ""
            kinds[kind := type(root).__name__] += 1
            self._prefixes.setdefault(id(root), f"{kind}#{kinds[kind]}.")
        return roots

    def _slots_in(self, root: Any) -> Iterator[Slot]:
        for path, module in root.named_modules():
            path = plain_name(self._prefixes[id(root)] + path)
            self.layers.paths.setdefault(id(module), path)
            buffers = [b for b in module._buffers if b not in module._non_persistent_buffers_set]
            for attribute in (*module._parameters, *buffers):
                name = f"{path}.{attribute}".lstrip(".")
                yield Slot(name, module, attribute, attribute in module._parameters)

    def _is_weight(self, written: Any) -> bool:
        """Whether a draw initialises a model. `written` is the tensor that it fills, if any."""
        if written is not None and not self.has_model and _has_owner(written, self._living()):
            return True
        return is_building_a_module()

    def _read(self, slot: Slot) -> Any:
        return getattr(slot.module, slot.attribute)

    def _write(self, slot: Slot, values: Any) -> None:
        tensor = self._read(slot)
        if hasattr(tensor, "full_tensor"):  # this rank holds a shard
            from torch.distributed.tensor import distribute_tensor

            whole = values.reshape(tensor.shape).to(tensor.dtype)
            values = distribute_tensor(whole, tensor.device_mesh, tensor.placements)
        if values.numel() == tensor.numel():
            values = values.to(tensor.dtype)  # MPS takes no float64, even to convert it
            tensor.data.copy_(values if values.shape == tensor.shape else values.view(tensor.shape))

    def _wide(self, array: Any) -> Any:
        whole = self._whole(array)
        whole = torch.view_as_real(whole) if whole.is_complex() else whole.to_dense()
        return (whole.cpu() if whole.is_mps else whole).reshape(-1).to(torch.float64, copy=True)

    def _copy(self, array: Any) -> Any:
        return self._whole(array).clone(memory_format=torch.contiguous_format)

    def _whole(self, array: Any) -> Any:
        return (array.full_tensor() if hasattr(array, "full_tensor") else array).detach()

    def _noise(self, like: Any, seed: int) -> Any:
        generator = torch.Generator().manual_seed(seed)
        noise = torch.randn(like.shape, generator=generator, dtype=torch.float64, device="cpu")
        return noise.clamp(-3, 3).to(like.device)

    def _array(self, values: list[float]) -> Any:
        return torch.tensor(values, dtype=torch.float64)

    def _places(self, flat: Any) -> Any:
        return torch.arange(flat.shape[0], dtype=flat.dtype, device=flat.device)

    def _save(self, tensors: Mapping[str, Any]) -> None:
        if not torch.distributed.is_initialized() or not torch.distributed.get_rank():
            torch.save(dict(tensors), self.plan.weights_file)

    def _load(self) -> Mapping[str, Any]:
        return dict(torch.load(self.plan.weights_file, "cpu", weights_only=True))

    def _load_as_checkpoint(self, tensors: Mapping[str, Any]) -> None:
        inner = (module for path, module in self._main.named_modules() if not plain_name(path))
        [*inner][-1].load_state_dict(tensors, strict=False)

    def _made_as(self, slot: Slot) -> Any:
        now = self._values(slot, tensor := self._read(slot))
        constant, ours = self._norms.get(id(tensor), (None, None))
        is_ours = ours is not None and ours.shape == now.shape
        return constant.to(now) if is_ours and torch.allclose(ours.to(now), now, 0.01) else now

    @contextlib.contextmanager
    def _untraced(self) -> Iterator[None]:
        with _disable_current_modes(), torch.no_grad():
            yield


def _has_values(tensor: Any) -> bool:
    if tensor is None or torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return False
    return bool(tensor.is_floating_point() and tensor.numel())


def _has_owner(tensor: Any, modules: list[Any]) -> bool:
    """Whether it is a parameter of one of them, or shares its memory."""
    parameters = [p for module in modules for p in module._parameters.values() if _has_values(p)]
    if any(tensor is each for each in parameters) or not _has_values(tensor):
        return True
    plain = (p for p in parameters if type(p) is torch.nn.Parameter)
    is_plain = type(tensor) is torch.Tensor
    return is_plain and any(_address(tensor) == _address(each) for each in plain)


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())
