"""dpdata imports this module through an entry point of DeePMD-kit's, if that is installed too."""

from tenon.md.dpdata_driver import TenonDriver as DPDriver

__all__ = ["DPDriver"]
