"""What this package needs, beside itself, to predict with an ONNX export and to serve it."""

# Later releases of onnxruntime and pyarrow are larger, and take the install past 500 MB.
_ALWAYS = (
    "fastapi>=0.115",
    "filelock>=3.24.2",
    "joblib>=1.4",
    "numpy>=2.0",
    "onnxruntime>=1.20,<1.27",
    "pandas>=2.2.3",
    "pillow>=11.3",
    "prometheus-client>=0.20",
    "psutil>=6",
    "pyarrow>=23,<25",
    "pydantic>=2.11",
    "python-calamine>=0.3",
    "rich>=13",
    "ruamel.yaml>=0.18",
    "safetensors>=0.4.5",
    "typer>=0.19",
    "uvicorn>=0.30",
)


def requirements_text(*, has_encoder: bool) -> str:
    lines = ["# Install these, and then ecoc-tune itself with: pip install --no-deps", *_ALWAYS]
    if has_encoder:
        lines.append("tokenizers>=0.22")
    return "\n".join(lines) + "\n"
