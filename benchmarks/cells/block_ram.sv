// Block RAM with two ports on one clock, as bits. A width is 1, 2 or 4 bits, or a number of 9-bit bytes.
// A read gives what was there before the same cycle's write.
module block_ram #(parameter ADDRESS_BITS = 14, READ_A = 0, READ_B = 0, WRITE_A = 0, WRITE_B = 0) (
    input clock, enable_a, enable_b, reset_a, reset_b,
    input [ADDRESS_BITS-1:0] address_a, address_b,
    input [7:0] bytes_a, bytes_b,
    input [71:0] in_a, in_b,
    output logic [71:0] out_a, out_b
);
    logic [8:0] cells [1 << ADDRESS_BITS - 3];
    initial foreach (cells[i]) cells[i] = 9'($urandom);

    function automatic logic [71:0] read(int width, int address);
        read = 0;
        if (width < 9) read = cells[address / 8] >> (address % 8 & -width) & (1 << width) - 1;
        for (int i = 0; i < width / 9; i++) read[9 * i +: 9] = cells[(address / 8 & -(width / 9)) + i];
    endfunction

    task automatic write(int width, int address, logic [7:0] bytes, logic [71:0] value);
        if (width < 9 && bytes[0])
            for (int i = 0; i < width; i++) cells[address / 8][(address % 8 & -width) + i] = value[i];
        for (int i = 0; i < width / 9; i++)
            if (bytes[i]) cells[(address / 8 & -(width / 9)) + i] = value[9 * i +: 9];
    endtask

    always @(posedge clock) begin
        if (enable_a) out_a <= reset_a ? 0 : read(READ_A, address_a);
        if (enable_b) out_b <= reset_b ? 0 : read(READ_B, address_b);
        if (enable_a) write(WRITE_A, address_a, bytes_a, in_a);
        if (enable_b) write(WRITE_B, address_b, bytes_b, in_b);
    end
endmodule
