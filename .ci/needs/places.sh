# The clients for URLs, and moto's S3 server to try them against.
add_packages aiohttp s3fs 'moto[s3]' flask flask-cors
