# Writes wrappers.jld2, in which Julia saves each wrapper beside the plain value that it stands for, and types.jld2.
#     julia make_wrappers.jl OUTPUT_DIR

using CategoricalArrays, Dates, JLD2, LinearAlgebra, OffsetArrays, SparseArrays

square = [1.0 2 0; 4 5 6; 0 8 9]
waves = square + im * square' .^ 2
holes = sparse([1, 3, 2, 1, 3], [1, 1, 2, 3, 2], [1.0 + im, 2, 3 - 2im, 4im, 5], 3, 3)
triangular = (UpperTriangular, LowerTriangular, UnitUpperTriangular, UnitLowerTriangular, UpperHessenberg)
struct Point
    x::Float32
    y::Float32
end

# The wrappers of one list are also saved together, as rows.
cases = (
    symmetric=[Symmetric(square), Symmetric(square[1:2, 1:2], :L), Symmetric(zeros(0, 0)), Symmetric(2square)],
    hermitian=[Hermitian(waves), Hermitian(waves, :L)],
    triangular=Any[T(data) for T in triangular for data in (square, waves, square .> 4, square')],
    wide_hessenberg=[UpperHessenberg([1 2 3; 4 5 6; 7 8 9; 10 11 12])],
    diagonal=[Diagonal([1, 2]), Diagonal(Int[]), Diagonal([3, 4, 5])],
    bidiagonal=[Bidiagonal([1, 2, 3], [4, 5], :U), Bidiagonal([1, 2], [3], :L), Bidiagonal([7], Int[], :U)],
    tridiagonal=[Tridiagonal([1.0, 2], [3.0, 4, 5], [6.0, 7]), Tridiagonal([1.0], [2.0, 3], [4.0])],
    symtridiagonal=[SymTridiagonal([1.0, 2, 3], [4.0, 5]), SymTridiagonal([1.0, 2], [4.0, 5])],
    sparse_adjoint=[holes', holes[1:2, :]', spzeros(ComplexF64, 2, 4)'],
    sparse_transpose=Any[transpose(holes), sparsevec([2, 5], [1.0, 2], 6)', sparse(square .> 4)'],
    sparse_symmetric=[Symmetric(holes), Symmetric(holes, :L), Symmetric(holes[1:2, 1:2])],
    sparse_hermitian=[Hermitian(holes), Hermitian(holes, :L)],
    sparse_triangular=Any[T(holes) for T in triangular],
    reinterpreted=[reinterpret(UInt16, [1.5f0, 2]), reinterpret(UInt16, Float32[]), reinterpret(UInt16, [3.0f0])],
    reinterpreted_shapes=Any[
        reinterpret(Int32, square), reinterpret(ComplexF64, [1.0, 2, 3, 4]), reinterpret(reshape, Float64, waves),
        reinterpret(reshape, ComplexF64, square[1:2, :]), reinterpret(reshape, Int64, square),
        reinterpret(Point, [1.0f0, 2, 3, 4]), reinterpret(Int64, view(square, 2, :)),
    ],
    days=[Date(2020, 2, 27):Day(2):Date(2020, 3, 5), Date(2020):Day(1):Date(2019), Date(1970, 1, 2):Day(-1):Date(1969, 12, 30)],
    months=[
        Date(2020, 1, 31):Month(1):Date(2020, 5, 30), Date(2020, 3, 31):Month(-1):Date(2019, 11, 1),
        Date(2020, 3, 31):Month(1):Date(2020, 3, 30), Date(1960, 1, 1):Month(7):Date(1960, 1, 1),
    ],
    times=Any[
        Date(2020, 2, 29):Year(1):Date(2025), Date(2020):Week(2):Date(2020, 2), Date(2020):Quarter(1):Date(2021),
        DateTime(2020, 1, 31, 12):Month(1):DateTime(2020, 4, 30, 11), DateTime(2020):Hour(5):DateTime(2020, 1, 2),
        Time(1):Minute(45):Time(4), Day(1):Day(3):Day(9), range(Date(2020); step=Day(1), length=3),
    ],
    bit_sets=[BitSet([1, 70]), BitSet(), BitSet([-200, -1, 0, 63, 64, 1000]), delete!(BitSet([5, 500]), 5)],
    offset=[OffsetArray([1.0, 2, 3], -1:1), OffsetArray([4.0], 7:7)],
    offset_matrix=[OffsetArray(square[1:2, :], 0:1, 5:7)],
)

plain(wrapper) = collect(wrapper)
plain(wrapper::OffsetArray) = parent(wrapper)
plain(wrapper::AbstractMatrix{<:Number}) = [wrapper[i, j] for i in axes(wrapper, 1), j in axes(wrapper, 2)]
plain(wrapper::OffsetMatrix{<:Number}) = parent(wrapper)

jldopen(joinpath(ARGS[1], "wrappers.jld2"), "w") do file
    for (name, wrappers) in pairs(cases)
        file["$name/rows"] = deepcopy(wrappers)
        file["$name/alone"] = NamedTuple(Symbol('a' + i - 1) => each for (i, each) in enumerate(wrappers))
        file["$name/plain"] = Any[plain(each) for each in wrappers]
    end
end

module North
module Grid
struct Cell
    id::Int
end
end
end
module South
module Grid
struct Cell
    id::Int
end
end
end
struct Tagged{T}
    id::Int
end
@enum Spin::Int8 down = 0 up = 1
@enum Side::Int8 left = 0 right = 1
scaler(factor) = x -> factor * x

jldsave(joinpath(ARGS[1], "types.jld2");
    cells=Any[North.Grid.Cell(1), South.Grid.Cell(1)], enums=Any[up, right],
    tagged=Any[Tagged{each}(1) for each in (1, Int32(1), true, 0.0, -0.0, NaN, :a, 'a', (1,), 1:2, nothing, up, sin, Int)],
    long=Any[Tagged{(Symbol("x"^400), each)}(1) for each in 1:2],
    boxed=Any[Day(1), Day(2)], boxed_rows=[Any[up, down], Any[down, up]], no_keys=Dict{Symbol,Vector{Spin}}(),
    bounded=Vector{<:Real}[[1], [2.0]], functions=[sin, Iterators.flatten, LinearAlgebra.norm], closure=scaler(2.5),
    types=Any[Vector{North.Grid.Cell}, Union{Int,Missing}, Vector{<:Real}, Tagged{:a}], modules=[Base.Iterators, North.Grid],
    expression=:(f(x, 1)), unanswered=categorical(Union{Missing,String}[missing, missing]; levels=["no", "yes"], ordered=true))
