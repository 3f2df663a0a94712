// The interlock: no command is offered until each queue has completed as many commands as it waits for.
// The bursts that fetch commands stay in a block, as memory_controller.svh assumes.
`HOLDS(RULE, fetches, fetches_valid, fetches_ready, fetches_payload)
`RULE(fetches_stay_in_a_block, !fetches_valid || in_block(fetches_payload))

wire [3:0] valid = {store_valid, compute_valid, parameters_valid, image_valid};
wire [3:0] ready = {store_ready, compute_ready, parameters_ready, image_ready};
wire [3:0][3:0] opcodes = {store_payload.opcode, compute_payload.opcode, parameters_payload.opcode, image_payload.opcode};
wire [3:0][3:0][23:0] waits = {store_payload.waits, compute_payload.waits, parameters_payload.waits, image_payload.waits};
wire [3:0][23:0] lengths = {lengths_3, lengths_2, lengths_1, lengths_0}, issued = {issued_3, issued_2, issued_1, issued_0};
wire [3:0][23:0] counted = {completed_3, completed_2, completed_1, completed_0};
wire [3:0][23:0] done;
wire [3:0][2:0] states = {dut.store_queue.fsm_state, dut.compute_queue.fsm_state, dut.parameters_queue.fsm_state, dut.image_queue.fsm_state};
localparam logic [3:0][15:0] LEGAL = {STORE_OPCODES[15:0], COMPUTE_OPCODES[15:0], PARAMETERS_OPCODES[15:0], IMAGE_OPCODES[15:0]};
localparam STOPPED = 0, NEXT = 1, WANTED = 3, FETCHING = 4, WAITING = 5, OFFERED = 6, TAKEN = 7, EXHAUSTED = 2;

`HOLDS(RULE, image, image_valid, image_ready, image_payload)
`HOLDS(RULE, parameters, parameters_valid, parameters_ready, parameters_payload)
`HOLDS(RULE, compute, compute_valid, compute_ready, compute_payload)
`HOLDS(RULE, store, store_valid, store_ready, store_payload)
`PAST(was_running, running)
`PAST(was_valid, valid)
`PAST(lengths_before, lengths)
`PAST(awake, 1'b1)
`GIVEN(the_lengths_hold, !awake || lengths == lengths_before)
`RULE(nothing_is_offered_after_a_stop, was_running || (valid & ~was_valid) == 0)

wire [3:0][3:0] pending = {dut.store_queue.pending, dut.compute_queue.pending, dut.parameters_queue.pending, dut.image_queue.pending};
wire [3:0] legal = {dut.store_queue.legal, dut.compute_queue.legal, dut.parameters_queue.legal, dut.image_queue.legal};

for (genvar q = 0; q < 4; q++) begin : queue
    wire offering = fetches_valid && fetches_payload.queue == q, filling = fill_valid && fill_address[6:5] == q;
    `COUNT(started, 24, valid[q] && ready[q])
    `COUNT(completed, 24, completions[q])
    `COUNT(begun, 1, offering && fetches_ready && !begun || fetched[q])
    `COUNT(asked, 1, offering && fetches_ready && fetches_payload.last || fetched[q])
    assign done[q] = completed;
    `GIVEN(words_come_between_request_and_fetched, !filling || begun && !fetched[q])
    `GIVEN(fetched_follows_the_request, !fetched[q] || asked)
    `GIVEN(only_what_started_completes, !completions[q] || completed != started)

    for (genvar other = 0; other < 4; other++) begin : waits_for
        `RULE(interlock, !valid[q] || done[other] >= waits[q][other])
        `LEMMA(pending, states[q] != WAITING || pending[q][other] || done[other] >= waits[q][other])
    end
    `RULE(only_legal_commands_are_offered, !valid[q] || LEGAL[q][opcodes[q]])
    `RULE(no_more_than_the_length_start, started + 25'(valid[q]) <= lengths[q] || !awake)
    `RULE(finished_means_all_completed, !finished || completed == lengths[q])
    `COVER(a_wait_is_met, valid[q] && waits[q][(q + 1) % 4] == 1)

    `LEMMA(counts, counted[q] == completed && completed <= started && started == 25'(issued[q]) + (states[q] == TAKEN))
    `LEMMA(state, valid[q] == (states[q] == OFFERED) && (awake || states[q] == STOPPED && started == 0) &&
        (states[q] == EXHAUSTED ? issued[q] == lengths[q] : 25'(issued[q]) + (states[q] > NEXT) <= lengths[q]))
    `LEMMA(fetching, (!(offering || begun) || states[q] == FETCHING) && (!asked || begun && !offering))
    `LEMMA(legal, states[q] != WAITING || legal[q] == LEGAL[q][opcodes[q]])
    `LEMMA(executing, states[q] != EXHAUSTED || executing[q] || completed == started)
    `LEMMA(finished, !finished || states[q] == EXHAUSTED)
end
`LEMMA(two_bursts, !fetches_valid || fetches_payload.last || fetches_payload.memory_address[3:0] == 0)
`COVER(a_command_is_held_back, compute_awaited != 0)
`COVER(a_run_finishes, finished && lengths[2] == 1)
