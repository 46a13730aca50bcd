"""MADDPG's updates beside AgileRL's, replay sampling included, at simple_spread's sizes.

Three agents each have an actor and a critic of 64-64 ReLU, and a batch is 256. Our team critic,
which AgileRL lacks, is timed too. AgileRL needs PyTorch; see --torch-python. A Python other
than ours also needs lazy-loader, matplotlib, orjson, pandas, platformdirs, protobuf, psutil,
pygame-ce, PyYAML, requests, rich and SciPy.
"""

import os

import harness

# AgileRL, and only those of its dependencies that MADDPG imports.
AGILERL = """
agilerl==2.58.0 agilerl-arena==1.29.0 accelerate==1.16.0 annotated-types==0.9.0 anyio==4.17.0
click==8.5.1 dill==0.4.1 fastrand==3.1.0 h11==0.16.0 httpcore2==2.18.4 httpx2==2.18.4
huggingface-hub==2.9.0 opentelemetry-api==1.46.2 opentelemetry-exporter-otlp-proto-common==1.46.2
opentelemetry-proto==1.46.2 opentelemetry-sdk==1.46.2 opentelemetry-semantic-conventions==0.67b2
peft==0.22.0 pettingzoo==1.26.1 pydantic==2.14.4 pydantic-core==2.50.5 pyvers==0.2.3 regex==2027.1.3
safetensors==0.8.0 sniffio==1.3.1 tensordict==0.13.0 tokenizers==0.23.3 tqdm==4.70.2
transformers==5.27.1 truststore==0.10.5 typing-inspection==0.4.5 wandb==0.32.0 xxhash==4.1.0
"""


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--updates", type=int, default=256, help="updates in each timing")
    harness.add_torch_flag(flags)
    args = flags.parse_args()
    agilerl = harness.install("agilerl", *AGILERL.split(), python=args.torch_python)
    work = {"updates": args.updates, "batch_size": 256, "buffer_size": 102_400, "hidden": [64, 64]}
    forms = {"": {}}
    if harness.machine()["device"] == "cpu":  # as the command line runs it
        forms[", all cores"] = {"devices": os.cpu_count()}
    contenders = {
        f"jaxrl, {critic} critic{name}": ("jaxrl_maddpg.py", work | form | {"critic": critic})
        for critic in ("per_agent", "team")
        for name, form in forms.items()
    }
    for threads in sorted({1, os.cpu_count() or 1}):
        name = f"AgileRL, threads={threads}"
        contenders[name] = (
            "agilerl_maddpg.py",
            work | {"threads": threads},
            agilerl,
            args.torch_python,
        )
    times = harness.race_processes(contenders, args.rounds)
    peer = min(t["seconds"] for name, t in times.items() if name.startswith("AgileRL"))
    rows = [
        {
            "contender": name,
            "updates/s": args.updates / t["seconds"],
            "ratio to AgileRL's best": peer / t["seconds"],
            **harness.costs(t),
        }
        for name, t in times.items()
    ]
    harness.report(rows, times, args.json)


if __name__ == "__main__":
    main()
