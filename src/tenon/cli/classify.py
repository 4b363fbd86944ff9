"""Classify photos with a pretrained network, and print the five most likely classes."""

import argparse
import json
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

import tenon as tn
from tenon.cli.terminal import escape_controls, print_error
from tenon.core.errors import ModelFileError

if TYPE_CHECKING:
    from tenon.vision.classifier import Classifier

_TOP_K = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "photos", nargs="+", metavar="PHOTO", help="Each photo is a JPEG, PNG or other image file."
    )
    parser.add_argument(
        "--model",
        default="timm/resnet18.a1_in1k",
        metavar="NAME",
        help="Use this Hugging Face model or local folder. The default is %(default)s.",
    )
    parser.add_argument(
        "--json", action="store_true", help="Print JSON, with one object for each photo."
    )


def run(arguments: argparse.Namespace) -> int:
    model = tn.vision.pretrained(arguments.model)
    backends = _count_ops_by_backend(model, arguments.model)
    results: list[dict[str, Any]] = []
    for photo in arguments.photos:
        try:
            image = model.preprocess(photo)
        except tn.vision.PhotoError as error:
            print_error(str(error))
            results.append({"photo": photo, "error": str(error)})
            continue
        results.append({"photo": photo, **_classify(model, image), "backends": backends})
        if not arguments.json:
            _print_result(results[-1])
    failures = sum("error" in result for result in results)
    if arguments.json:
        print(json.dumps(results, indent=2))
    elif failures < len(results):
        print(f"{escape_controls(arguments.model)}, threads: {tn.get_num_threads()}")
        for backend, calls in backends.items():
            print(f"  {backend:9} " + ", ".join(f"{op} x{count}" for op, count in calls.items()))
    return 1 if failures else 0


def _count_ops_by_backend(model: "Classifier", name: str) -> dict[str, Counter[str]]:
    """Count the calls of each op on each backend. This also warms the kernels up for the timing."""
    blank = tn.zeros(1, *model.preprocess.input_size)
    with tn.no_grad():
        with tn.profile() as profile:
            model(blank)
        if not model(blank).isfinite().all():
            raise ModelFileError(f"{name}: the network gives NaN or infinity. Use other weights.")
    backends: dict[str, Counter[str]] = {}
    for event in profile.events:
        backends.setdefault(event.backend, Counter())[event.op] += 1
    return backends


def _classify(model: "Classifier", image: tn.Tensor) -> dict[str, Any]:
    with tn.no_grad():
        start = time.perf_counter()
        logits = model(image.unsqueeze(0))[0]
        seconds = time.perf_counter() - start
        probabilities = logits.sigmoid() if model.is_multi_label else logits.softmax(0)
        top_probabilities, classes = probabilities.topk(min(_TOP_K, len(logits)))
    top = [
        {"class": index, "label": model.labels[index], "probability": probability}
        for index, probability in zip(classes.tolist(), top_probabilities.tolist(), strict=True)
    ]
    return {"top": top, "seconds": seconds}


def _print_result(result: dict[str, Any]) -> None:
    print(f"{escape_controls(result['photo'])}  ({result['seconds'] * 1e3:.1f} ms)")
    for prediction in result["top"]:
        print(f"  {prediction['probability']:6.1%}  {escape_controls(prediction['label'])}")
    print(flush=True)
