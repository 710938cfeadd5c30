"""Thumb's instructions: what each reads and writes, and which unit runs it."""

from microtune.machine.instructions import alike

OPCODES = {
    **alike("add addw and asr bic clz eor lsl lsr mov movw mvn orn orr rev rev16 ror rsb"),
    **alike("sbfx sub subw sxtb sxth ubfx uxtb uxth"),
    **alike("ssat usat", unit="saturate"),
    **alike("bfc bfi movt", accumulates=True),
    **alike("adc sbc", reads_flags=True),
    **alike("adcs sbcs", reads_flags=True, writes_flags="all"),
    **alike("adds rsbs subs", writes_flags="all"),
    **alike("ands asrs bics eors lsls lsrs movs mvns orrs rors", writes_flags="some"),
    **alike("cmn cmp", outputs=0, writes_flags="all"),
    **alike("teq tst", outputs=0, writes_flags="some"),
    **alike("ldr ldrb ldrh ldrsb ldrsh", unit="load"),
    **alike("ldrd", unit="load", outputs=2),
    **alike("str strb strd strh", unit="store", outputs=0),
    **alike("sdiv udiv", unit="divide"),
    **alike("mla mls mul smlad smladx smlsd smlsdx smuad smuadx smusd smusdx", unit="multiply"),
    **alike("smlabb smlabt smlatb smlatt smulbb smulbt smultb smultt", unit="multiply"),
    **alike("smlawb smlawt smulwb smulwt smmla smmlar smmul smmulr", unit="multiply"),
    **alike("smull umull", unit="multiply", outputs=2),
    **alike("smlal smlald umaal umlal", unit="multiply", outputs=2, accumulates=True),
    **alike("pkhbt pkhtb sxtab sxtab16 sxtah sxtb16 uxtab uxtab16 uxtah uxtb16", unit="simd"),
    **alike("qadd qadd8 qadd16 qsub qsub8 qsub16 shadd16 shsub16 ssat16 usat16", unit="simd"),
    **alike("uqadd8 uqsub8 usad8 usada8", unit="simd"),
    # These set the flags by which SEL chooses.
    **alike("sadd8 sadd16 ssub8 ssub16", unit="simd", writes_flags="other"),
    **alike("uadd8 uadd16 usub8 usub16", unit="simd", writes_flags="other"),
    **alike("sel", unit="simd", reads_flags=True),
    # The FPU's. A comparison reaches the flags through VMRS.
    **alike("vmov vmov.f32"),
    **alike("vadd.f32 vcvt.s16.f32 vcvt.s32.f32 vmul.f32 vsub.f32", unit="float"),
    **alike("vfma.f32", unit="float", accumulates=True),
    **alike("vdiv.f32", unit="divide"),
    **alike("vldmia vldr", unit="load"),
    **alike("vstmia vstr", unit="store", outputs=0),
    **alike("vcmp.f32", outputs=0, writes_flags="other"),
    **alike("vmrs", outputs=0, reads_flags=True, writes_flags="all"),
}
