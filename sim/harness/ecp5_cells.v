// Stand-ins for the ECP5's PLL and pins. The bench's clock is the PLL's output, and SdramChip knows the phase.
module pll(input clkin, output clkout0, clkout1, locked);
  reg [5:0] settling = 0;
  always @(posedge clkin) settling <= settling + !locked;
  assign clkout0 = clkin, clkout1 = 0, locked = &settling;
endmodule

module OFS1P3BX(input SCLK, SP, PD, D, output reg Q = 1);
  always @(posedge SCLK) if (SP) Q <= D | PD;
endmodule

module IFS1P3BX(input SCLK, SP, PD, D, output reg Q = 1);
  always @(posedge SCLK) if (SP) Q <= D | PD;
endmodule

module ODDRX1F(input SCLK, RST, D0, D1, output Q);
  assign Q = SCLK ? D0 : D1;
endmodule

module BB(input I, T, output O, inout B);
  assign B = T ? 1'bz : I, O = B;
endmodule
