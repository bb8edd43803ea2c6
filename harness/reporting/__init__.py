"""Result files, tables, plots and progress. pandas and matplotlib load only when they are needed."""
