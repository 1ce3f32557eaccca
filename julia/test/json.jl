using ReshapeStore: Decimal, parse_json, write_json

@testset "text is read and written as Python writes it" begin
    text = raw"""{"":[],"a":[1,-2,1e-06,true,null,{}],"b":"  \\\"\\\n \u007f\u00e9\ud83d\ude42 ","\u00e9":false}"""
    value = parse_json(text)
    @test value["a"] == Any[1, -2, Decimal("1e-06"), true, nothing, Dict()]
    @test value["b"] == "  \"\\\n \x7fé🙂 "
    @test String(take!(write_json(IOBuffer(), value))) == text
    @test parse_json(" { \"é\" : [ 1 , \"\\/\" ] }\r\n") == Dict("é" => [1, "/"])
end

@testset "what is not JSON is refused" begin
    whole = raw"""{"a":[1,"b\u00e9\n"],"c":null}"""
    for text in [[whole[1:n] for n in 0:length(whole)-1]; ["[1 2]", "[1,]", "{1:2}", "nul", "1 1", "\"\\x\"", "["^100_000]]
        @test_throws ArgumentError parse_json(text)
    end
end

@testset "the checksum of the format's example" begin
    @test ReshapeStore.metadata_checksum(ReshapeStore.parse_json("""{"b": [1.0, null], "a": "é"}"""), 2) == 2196753168
end
