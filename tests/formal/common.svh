// The first cycle is a reset, and any later one may be.
logic booted = 0;
always_ff @(posedge clk) booted <= 1;
always_comb if (!booted) assume (rst);

// A RULE is what is claimed. A LEMMA is proved with it, and is only there to make the induction go through.
`define RULE(name, holds) always_comb if (booted) name: assert (holds);
`ifdef LEMMAS
`define LEMMA(name, holds) `RULE(lemma_``name, holds)
`else
`define LEMMA(name, holds)
`endif
`define GIVEN(name, holds) always_comb if (booted) name: assume (holds);
`define COVER(name, holds) always_comb if (booted) name: cover (holds);

// Declares `name` as what `value` was a cycle ago, or zero after a reset.
`define PAST(name, value) logic [$bits(value) - 1:0] name; always_ff @(posedge clk) name <= rst ? '0 : (value);

// Counts the cycles in which `happens` holds.
`define COUNT(name, bits, happens) logic [bits - 1:0] name; always_ff @(posedge clk) name <= rst ? '0 : name + (happens);

// As a RULE or as a GIVEN: what a channel offers stays until it is taken.
`define HOLDS(kind, name, valid, ready, payload) \
    `PAST(name``_stalled, valid && !ready) \
    `PAST(name``_before, payload) \
    `kind(name``_holds, !name``_stalled || valid && payload == name``_before)

// The burst lies within an aligned block of 16 words.
function automatic logic in_block(Burst burst);
    return burst.memory_address[3:0] + burst.length < 16;
endfunction
