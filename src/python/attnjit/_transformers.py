"""The entry to Hugging Face transformers."""


def register_transformers() -> None:
    """Lets models take `attn_implementation="attnjit"`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    from attnjit._torch.model_attention import attention
    from attnjit._torch.model_masks import create_mask

    AttentionInterface.register("attnjit", attention)
    # Without this, transformers would hand the attention no mask, and padding would be lost.
    AttentionMaskInterface.register("attnjit", create_mask)
