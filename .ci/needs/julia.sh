# Julia, for the tests of ReshapeStore.jl. It goes last on the PATH, since it comes with many other programs.
julia_prefix=$PWD/build/julia
[[ -x $julia_prefix/bin/julia ]] || micromamba create --quiet --yes --prefix "$julia_prefix" --channel conda-forge julia
export PATH=$PATH:$julia_prefix/bin
