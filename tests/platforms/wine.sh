#!/usr/bin/env bash
# Runs pytest, with these arguments, in a Windows CPython under Wine.
# It needs micromamba, and Debian's wine, wine64 and binutils-mingw-w64-x86-64.
set -euo pipefail
cd "$(dirname "$0")/../.."

folder=$PWD/build/wine
packages=$folder/python/Lib/site-packages

if [[ ! $folder/installed -nt setup.cfg ]]; then
    rm -rf "$folder"
    micromamba create -yq -p "$folder/python" --platform win-64 -c conda-forge python=3.11
    # pip judges markers by this system, so they are cut off, and colorama is named for pytest.
    mapfile -t needed < <(sed -n '/^install_requires/,/^$/ s/^ \+\([^;]*\).*/\1/p' setup.cfg)
    .venv/bin/pip install --quiet --no-compile --target "$packages" --only-binary :all: \
        --platform win_amd64 --python-version 3.11 "${needed[@]}" \
        colorama grpcio hypothesis opentelemetry-sdk pydantic pytest pytest-twisted pytest-xdist \
        rocketmq-python-client==5.1.2
    # Packages written in Rust take random bytes from this library, which Wine 8 lacks.
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$folder/random.def"
    x86_64-w64-mingw32-ld --shared --entry 0 "$folder/random.def" \
        -o "$folder/python/bcryptprimitives.dll"
    echo "Z:$PWD" >"$packages/txrocket.pth"
    touch "$folder/installed"
fi

export WINEPREFIX=$folder/prefix WINEDEBUG=-all PYTHONPYCACHEPREFIX=Z:$folder/bytecode
export WINEDLLOVERRIDES=ucrtbase=n,b # Microsoft's C runtime, which comes with that Python
# Under Wine, Python takes only pipes as its standard streams.
: | wine "$folder/python/python.exe" -m pytest -p no:cacheprovider "$@" 2>&1 | cat
