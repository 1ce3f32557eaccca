# The clients for URLs, and moto's S3 server to try them against.
make .venv/bin/pip
.venv/bin/pip install --quiet uv
.venv/bin/uv pip install --quiet --python .venv aiohttp s3fs 'moto[s3]' flask flask-cors
